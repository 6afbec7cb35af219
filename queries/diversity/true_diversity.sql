-- Question: How diverse can the text's true distribution be, at most?
-- Grain: run and order
-- Reading: max_diversity bounds the true Hill number from above, and holds whatever the model.
--   Power sums are pooled over positions first, so these differ from hill_numbers. If it is under
--   model_diversity, the text is less diverse than the model; if over, nothing follows.
--   control_max_diversity is the bound for sampled text, and should match model_diversity.
-- Formula: With means over positions: exp(−ln g) at order 1, 1 / (1/V + (g − 1/V)² / (Σp² − 1/V))
--   at 2, and Σp³ / (g²)^1.5 at 3.
-- Table: run, subset, hill_order, tokens, model_diversity, max_diversity, ci_low, ci_high,
--   control_max_diversity
-- Chart: y=max_diversity y_label="upper bound on true diversity" control=control_max_diversity
--   facet="'order ' || hill_order"
-- Section: 5 The text's own diversity
CREATE MACRO true_diversity(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(1 / support_size) AS uniform, unnest([1, 2, 3]) AS k,
        unnest([sum(entropy), sum(simpson), sum(power3)]) AS own,
        unnest([-sum(gold_logprob), sum(gold_prob), sum(gold_prob * gold_prob)]) AS gold,
        unnest([-sum(sample_logprob), sum(sample_prob), sum(sample_prob * sample_prob)]) AS sampled
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, k, _overall(n, left_out)::BIGINT AS tokens, _overall(own / n, left_out) AS own_mean,
        _at_least(_jackknife(_diversity_bound(k, gold / n, own / n, uniform / n), left_out), 1) AS bound,
        _at_least(_jackknife(_diversity_bound(k, sampled / n, own / n, uniform / n), left_out), 1) AS control
    FROM _leaving_out('clusters', 'stratum, k') GROUP BY stratum, k
)
SELECT stratum.run, k::VARCHAR AS hill_order, tokens,
    CASE k WHEN 1 THEN exp(own_mean) ELSE own_mean ^ (1 / (1 - k)) END AS model_diversity,
    bound.value AS max_diversity, bound.se, bound.ci_low, bound.ci_high,
    control.value AS control_max_diversity, control.se AS control_max_diversity_se,
    control.ci_low AS control_max_diversity_ci_low, control.ci_high AS control_max_diversity_ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, k;
