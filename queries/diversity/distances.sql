-- Question: How far are the model's distributions from uniform, and from certainty?
-- Grain: run, reference and metric
-- Reading: The reference is the uniform distribution, or the one-hot on the model's top token.
--   kl_to is KL(p ‖ reference) and kl_from is KL(reference ‖ p), in nats. kl_to a one-hot is
--   infinite, so it has no row.
-- Table: run, subset, reference, metric, tokens, distance, ci_low, ci_high
-- Chart: y=distance y_label="mean distance" facet="concat_ws(', ', reference, metric)"
-- Section: 3.2 Diversity
CREATE MACRO distances(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, unnest([
        {reference: 'uniform', metric: 'kl_to', total: sum(ln(support_size) - entropy)},
        {reference: 'uniform', metric: 'kl_from', total: -sum(ln(support_size) + mean_logprob)},
        {reference: 'uniform', metric: 'tv', total: sum(uniform_tv)},
        {reference: 'uniform', metric: 'euclidean',
            total: sum(sqrt(greatest(simpson - 1 / support_size, 0)))},
        {reference: 'one_hot', metric: 'kl_from', total: -sum(ln(top1_mass))},
        {reference: 'one_hot', metric: 'tv', total: sum(1 - top1_mass)},
        {reference: 'one_hot', metric: 'euclidean',
            total: sum(sqrt(greatest(simpson + 1 - 2 * top1_mass, 0)))}
    ], recursive := true)
    FROM sliced('tokens', runs, "by", cluster, false) WHERE entropy IS NOT NULL
    GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, reference, metric, sum(n)::BIGINT AS tokens,
        _ratio(total, n) AS mean
    FROM clusters GROUP BY ALL
)
SELECT run, reference, metric, tokens, unnest(_main(mean, 'distance')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, reference DESC, metric;
