-- Question: Is the model the truth mixed with a uniform distribution, and how much of it?
-- Grain: run
-- Reading: mixing is the λ in p = (1 − λ) t + λ u that explains the gap. It can be no more than
--   V · min p: ceiling_min for one λ everywhere, ceiling_median for one that varies. The verdict
--   is refuted if the interval is wholly negative or wholly above ceiling_min.
-- Table: run, mixing, ci_low, ci_high, control_mixing, ceiling_min, verdict
-- Chart: y=mixing y_label="fitted uniform mixing, λ" control=control_mixing null=0
-- Section: 8.1 Uniform mixing and temperature
CREATE MACRO uniform_mixing(runs := NULL) AS TABLE
WITH clusters AS (
    SELECT run, any_value(in_blocks) AS in_blocks, count(*) AS n, sum(simpson) AS expected,
        sum(gold_prob) AS gold, sum(sample_prob) AS sampled, sum(1 / support_size) AS uniform
    FROM _tokens WHERE _selected(run, runs) GROUP BY run, cluster
),
estimates AS (
    SELECT run, in_blocks, sum(n)::BIGINT AS tokens, _ratio(gold - expected, gold - uniform) AS fit,
        _ratio(sampled - expected, sampled - uniform) AS control
    FROM clusters GROUP BY run, in_blocks
),
ceilings AS (
    SELECT run, exp(min(room)) AS ceiling_min, exp(median(room::FLOAT)) AS ceiling_median
    FROM (SELECT run, ln(support_size) + min_logprob AS room FROM _tokens WHERE _selected(run, runs))
    GROUP BY run
)
SELECT run, tokens, unnest(_main(fit, 'mixing')), unnest(_further(control, 'control_mixing')),
    ceiling_min, ceiling_median, _mixing_verdict(fit.ci_low, fit.ci_high, ceiling_min) AS verdict,
    in_blocks
FROM estimates JOIN ceilings USING (run) ORDER BY run;
