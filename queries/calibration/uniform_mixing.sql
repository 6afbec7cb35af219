-- Question: Is the model the truth mixed with a uniform distribution, and how much of it?
-- Grain: run
-- Reading: mixing is the λ in p = (1 − λ) t + λ u that explains the gap. It can be no more than
--   V · min p: ceiling_min for one λ everywhere, ceiling_median for one that varies. The verdict
--   is refuted if the interval is wholly negative or wholly above ceiling_min.
-- Formula: mixing is Σ (g − Σp²) / Σ (g − 1/V), summed over positions.
-- Table: run, subset, mixing, ci_low, ci_high, control_mixing, ceiling_min, verdict
-- Chart: y=mixing y_label="fitted uniform mixing, λ" control=control_mixing null=0
-- Section: 8.1 Uniform mixing and temperature
CREATE MACRO uniform_mixing(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
),
clusters AS (
    SELECT stratum, count(*) AS n, sum(simpson) AS expected, sum(gold_prob) AS gold, sum(sample_prob) AS sampled,
        sum(1 / support_size) AS uniform
    FROM known GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _mean(gold - expected, gold - uniform) AS fit,
        _mean(sampled - expected, sampled - uniform) AS control
    FROM clusters GROUP BY stratum
)
SELECT stratum.run, tokens, fit.value AS mixing, fit.se, fit.ci_low, fit.ci_high,
    control.value AS control_mixing, control.se AS control_mixing_se,
    control.ci_low AS control_mixing_ci_low, control.ci_high AS control_mixing_ci_high,
    ceiling_min, ceiling_median, _if_testable(stratum, _mixing_verdict(fit.ci_low, fit.ci_high, ceiling_min)) AS verdict,
    stratum.in_blocks, _warnings(stratum.warning, thinned) AS warning, stratum.subset
FROM estimates JOIN _ceilings('known') USING (stratum) ORDER BY stratum;
