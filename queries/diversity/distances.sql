-- Question: How far are the model's distributions from uniform, and from certainty?
-- Grain: run, reference and metric
-- Reading: The reference is the uniform distribution, or the one-hot on the model's top token.
--   kl_to is KL(p ‖ reference) and kl_from is KL(reference ‖ p), in nats. kl_to a one-hot is
--   infinite, so it has no row.
-- Formula: kl_to uniform is ln V − H, and kl_from is −ln V − the mean of ln p. For the one-hot,
--   kl_from is −ln max p and tv is 1 − max p.
-- Table: run, subset, reference, metric, tokens, distance, ci_low, ci_high
-- Chart: y=distance y_label="mean distance" facet="concat_ws(', ', reference, metric)"
-- Section: 3.2 Diversity
CREATE MACRO distances(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, count(*) AS n, unnest([
        {reference: 'uniform', metric: 'kl_to', most: 'inf'::DOUBLE, total: sum(ln(support_size) - entropy)},
        {reference: 'uniform', metric: 'kl_from', most: 'inf'::DOUBLE, total: -sum(ln(support_size) + mean_logprob)},
        {reference: 'uniform', metric: 'tv', most: 1, total: sum(uniform_tv)},
        {reference: 'uniform', metric: 'euclidean', most: 1, total: sum(sqrt(greatest(simpson - 1 / support_size, 0)))},
        {reference: 'one_hot', metric: 'kl_from', most: 'inf'::DOUBLE, total: -sum(ln(top1_mass))},
        {reference: 'one_hot', metric: 'tv', most: 1, total: sum(1 - top1_mass)},
        {reference: 'one_hot', metric: 'euclidean', most: 1, total: sum(sqrt(greatest(simpson + 1 - 2 * top1_mass, 0)))}
    ], recursive := true)
    FROM sliced('tokens', runs, "by", cluster, tests_model := false, "where" := "where") WHERE entropy IS NOT NULL
    GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, reference, metric, sum(n)::BIGINT AS tokens, _within(_ratio(total, n), 0, most) AS mean
    FROM clusters GROUP BY stratum, reference, metric, most
)
SELECT stratum.run, reference, metric, tokens, mean.value AS distance, mean.se, mean.ci_low, mean.ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, reference DESC, metric;
