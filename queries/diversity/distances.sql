-- Question: How far are the model's predictions from uniform, and from certainty?
-- Grain: run, reference and metric
-- Reading: Each row gives the mean distance between the model's distribution and a reference. One
--   reference is the uniform distribution, which knows nothing. The other is the one-hot
--   distribution, which is certain of the model's top token. tv is the total variation, and
--   euclidean is the straight-line distance. kl_to is KL(model ‖ reference) and kl_from is
--   KL(reference ‖ model), in nats. kl_to is infinite for the one-hot reference, so it has no row.
-- Formula: For the uniform reference, kl_to is ln V − H, and kl_from is −ln V minus the mean of ln
--   p. For the one-hot reference, kl_from is −ln max p, and tv is 1 − max p.
-- Output columns: run, reference, metric, tokens, distance ± se, in_blocks, warning, subset
-- Row keys: reference, metric
-- Table: run, subset, reference, metric, tokens, distance, ci_low, ci_high
-- Chart: y=distance y_label="mean distance" facet="concat_ws(', ', reference, metric)"
-- Section: 3.2 Diversity
WITH clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, unnest([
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
    FROM sliced('tokens', tests_model := false) WHERE entropy IS NOT NULL
    GROUP BY stratum, cluster_id
)
SELECT stratum, reference, metric, sum(n)::BIGINT AS tokens,
    estimate(total, n, 0, if(metric IN ('tv', 'euclidean'), 1, 'inf'::DOUBLE)) AS distance
FROM clusters GROUP BY stratum, reference, metric ORDER BY stratum, reference DESC, metric
