-- Question: How diverse can the real text's own next-token choices be, at most?
-- Grain: run and order
-- Reading: The true distribution behind a text is unknown, but a model's success at predicting the
--   text limits how diverse that distribution can be. max_diversity is this upper limit, as a Hill
--   number, or effective number of tokens. It holds however good or bad the model is. If
--   max_diversity is under model_diversity, the text is less diverse than the model. If it is over,
--   nothing follows. control_max_diversity is the same limit for the model's own draws, and should
--   match model_diversity. The positions are pooled in another way than in hill_numbers, so the
--   figures differ.
-- Formula: Each term is first averaged over positions. The limit is then exp(−ln g) at order 1,
--   1 / (1/V + (g − 1/V)² / (Σp² − 1/V)) at order 2, and Σp³ / (g²)^1.5 at order 3.
-- Output columns: run, hill_order, tokens, model_diversity, max_diversity ± se,
--   control_max_diversity ±, in_blocks, warning, subset
-- Row keys: hill_order
-- Subtracted too: model_diversity
-- Table: run, subset, hill_order, tokens, model_diversity, max_diversity, ci_low, ci_high,
--   control_max_diversity
-- Chart: y=max_diversity y_label="upper bound on true diversity" control=control_max_diversity
--   facet="'order ' || hill_order"
-- Section: 5 The text's own diversity
WITH clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(1 / support_size) AS uniform, unnest([
        {k: 1, own: sum(entropy), gold: -sum(gold_logprob), sampled: -sum(sample_logprob)},
        {k: 2, own: sum(simpson), gold: sum(gold_prob), sampled: sum(sample_prob)},
        {k: 3, own: sum(power3), gold: sum(gold_prob * gold_prob),
            sampled: sum(sample_prob * sample_prob)}
    ], recursive := true)
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY stratum, cluster_id
),
bounds AS (
    SELECT stratum, k, cluster_id, n, own / n AS mean, uniform / n AS u, [CASE k
        WHEN 1 THEN exp(seen)
        WHEN 2 THEN 1 / (u + (seen - u) ^ 2 / nullif(mean - u, 0))
        ELSE mean / seen ^ 1.5
    END FOR seen IN [gold / n, sampled / n]] AS bound
    FROM leaving_out('clusters', 'stratum, k')
)
SELECT stratum, k::VARCHAR AS hill_order, overall(n)::BIGINT AS tokens,
    if(k = 1, exp(overall(mean)), overall(mean) ^ (1 / (1 - k))) AS model_diversity,
    jackknife(bound[1], low := 1) AS max_diversity,
    jackknife(bound[2], low := 1) AS control_max_diversity
FROM bounds GROUP BY stratum, k ORDER BY stratum, k
