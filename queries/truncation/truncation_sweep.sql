-- Question: What does each truncation rule cut from the model, and from real text?
-- Grain: run, rule and threshold
-- Reading: model_cut is the mass that the rule removes, and gold_cut the share of real tokens that
--   it makes impossible. A positive gap means that it removes more than belongs there. usual marks
--   each rule's customary threshold. top_n_sigma keeps nearly everything for a model with a few
--   extremely low logits, such as pythia-70m.
-- Table: run, subset, rule, threshold, gold_count, model_count, gold_cut, model_cut, gap, ci_low,
--   ci_high
-- Chart: y=gap y_label="model cut − gold cut" x=threshold x_scale=even null=0 facet=rule
-- Section: 7 What truncation cuts
CREATE MACRO truncation_sweep(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH candidates AS (
    SELECT run, subset, in_blocks, warning, _cell,
        _candidate(gold_logprob, gold_rank, gold_mass_above, gold_typical_mass,
            entropy, top1_mass, logprob_sd) AS g,
        _candidate(sample_logprob, sample_rank, sample_mass_above, sample_typical_mass,
            entropy, top1_mass, logprob_sd) AS s
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL
),
clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, unnest(flatten([
        _sweep('top_k', 5, 20, 50, 200, 1000, 5000, g, s),
        _sweep('top_p', 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, g, s),
        _sweep('epsilon', 1e-2, 3e-3, 6e-4, 1e-4, 1e-5, 1e-6, g, s),
        _sweep('eta', 5e-2, 1e-2, 2e-3, 3e-4, 1e-5, 1e-6, g, s),
        _sweep('typical', 0.2, 0.5, 0.9, 0.95, 0.99, 0.999, g, s),
        _sweep('min_p', 0.3, 0.1, 0.05, 0.01, 1e-3, 1e-4, g, s),
        _sweep('top_n_sigma', 0.25, 0.5, 1, 2, 3, 4, g, s)
    ]), recursive := true)
    FROM candidates GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, rule, threshold, usual, sum(n)::BIGINT AS tokens,
        sum(gold)::BIGINT AS gold_count, sum(sampled)::BIGINT AS model_count,
        _ratio(sampled - gold, n) AS excess
    FROM clusters GROUP BY ALL
)
SELECT run, rule, threshold, usual, tokens, gold_count, model_count,
    gold_count / tokens AS gold_cut, model_count / tokens AS model_cut,
    unnest(_main(cut, 'gap')), in_blocks, warning, subset
FROM (SELECT *, _if_enough(excess, gold_count + model_count) AS cut FROM estimates)
ORDER BY run, subset, rule, threshold;
