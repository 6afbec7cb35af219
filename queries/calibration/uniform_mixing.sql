-- Question: Is the model the truth mixed with a uniform distribution, and how much of it?
-- Grain: run
-- Reading: mixing is the λ in p = (1 − λ) t + λ u that explains the gap. It can be no more than
--   V · min p: ceiling_min for one λ everywhere, ceiling_median for one that varies. The verdict
--   is refuted if the interval is wholly negative or wholly above ceiling_min.
-- Table: run, subset, mixing, ci_low, ci_high, control_mixing, ceiling_min, verdict
-- Chart: y=mixing y_label="fitted uniform mixing, λ" control=control_mixing null=0
-- Section: 8.1 Uniform mixing and temperature
CREATE MACRO uniform_mixing(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, sum(simpson) AS expected,
        sum(gold_prob) AS gold, sum(sample_prob) AS sampled, sum(1 / support_size) AS uniform
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(gold - expected, gold - uniform) AS fit,
        _ratio(sampled - expected, sampled - uniform) AS control
    FROM clusters GROUP BY ALL
),
ceilings AS (
    SELECT run, subset AS its_subset, exp(min(room)) AS ceiling_min,
        exp(_median(room::FLOAT, doc, pos, output_rows)) AS ceiling_median, _percentile_warning(any_value(output_rows)) AS thinned
    FROM (SELECT *, ln(support_size) + min_logprob AS room FROM sliced('tokens', runs, "by", cluster))
    GROUP BY ALL
)
SELECT run, tokens, unnest(_main(fit, 'mixing')), unnest(_further(control, 'control_mixing')),
    ceiling_min, ceiling_median,
    _if_testable(estimates.warning, _mixing_verdict(fit.ci_low, fit.ci_high, ceiling_min)) AS verdict,
    in_blocks, _warnings(warning, thinned) AS warning, subset
FROM estimates JOIN ceilings USING (run)
WHERE subset IS NOT DISTINCT FROM its_subset ORDER BY run, subset;
