-- Question: How diverse can the text's true distribution be, at most?
-- Grain: run and order
-- Reading: max_diversity bounds the true Hill number from above, and holds whatever the model.
--   Power sums are pooled over positions first, so these differ from hill_numbers. If it is under
--   model_diversity, the text is less diverse than the model; if over, nothing follows.
--   control_max_diversity is the bound for sampled text, and should match model_diversity.
-- Table: run, subset, hill_order, tokens, model_diversity, max_diversity, ci_low, ci_high,
--   control_max_diversity
-- Chart: y=max_diversity y_label="upper bound on true diversity" control=control_max_diversity
--   facet="'order ' || hill_order"
-- Section: 5 The text's own diversity
CREATE MACRO true_diversity(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(1 / support_size) AS uniform,
        unnest([1, 2, 3]) AS k, unnest([sum(entropy), sum(simpson), sum(power3)]) AS own,
        unnest([-sum(gold_logprob), sum(gold_prob), sum(gold_prob * gold_prob)]) AS gold,
        unnest([-sum(sample_logprob), sum(sample_prob), sum(sample_prob * sample_prob)]) AS sampled
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY run, _cell
),
left_out AS (
    SELECT *, sum(n) OVER w - n AS m,
        (sum(own) OVER w - own) / m AS own_rest, (sum(uniform) OVER w - uniform) / m AS uniform_rest,
        _diversity_bound(k, (sum(gold) OVER w - gold) / m, own_rest, uniform_rest) AS gold_rest,
        _diversity_bound(k, (sum(sampled) OVER w - sampled) / m, own_rest, uniform_rest) AS sampled_rest
    FROM clusters WINDOW w AS (PARTITION BY run, subset, k)
),
estimates AS (
    SELECT run, subset, in_blocks, warning, k, sum(n)::BIGINT AS tokens,
        sum(own) / tokens AS own_mean, sum(uniform) / tokens AS uniform_mean,
        _jackknife(_diversity_bound(k, sum(gold) / tokens, own_mean, uniform_mean), list(gold_rest))
            AS bound,
        _jackknife(
            _diversity_bound(k, sum(sampled) / tokens, own_mean, uniform_mean), list(sampled_rest)
        ) AS control
    FROM left_out GROUP BY run, subset, in_blocks, warning, k
)
SELECT run, k::VARCHAR AS hill_order, tokens,
    CASE k WHEN 1 THEN exp(own_mean) ELSE own_mean ^ (1 / (1 - k)) END AS model_diversity,
    unnest(_main(bound, 'max_diversity')),
    unnest(_further(control, 'control_max_diversity')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, k;
