-- Question: Judging by the text alone, is the model the truth plus uniform noise?
-- Grain: run
-- Reading: Suppose that the model were the true distribution with a share of uniform noise mixed
--   in. mixing is the share that would explain the gap of gold_vs_expected. Such noise gives every
--   token a minimum probability, so the model's least likely token limits how much noise there can
--   be. ceiling_min is that limit. The verdict is refuted if the interval lies wholly below 0 or
--   wholly above the limit. With an oracle, smoothing makes a sharper test.
-- Formula: mixing is the λ in p = (1 − λ) t + λ u, for the truth t and the uniform u. It is
--   estimated as Σ (g − Σp²) / Σ (g − 1/V), summed over positions. At each position λ is at most
--   V · min p. ceiling_min is the least of those limits, which binds if λ is the same everywhere,
--   and ceiling_median is their median.
-- Output columns: run, tokens, mixing ± se, control_mixing ±, ceiling_min, ceiling_median, verdict,
--   in_blocks, warning, subset
-- Subtracted too: ceiling_min, ceiling_median
-- Table: run, subset, mixing, ci_low, ci_high, control_mixing, ceiling_min, verdict
-- Chart: y=mixing y_label="fitted uniform mixing, λ" control=control_mixing null=0
-- Section: 8.1 Uniform mixing and temperature
WITH known AS NOT MATERIALIZED (
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(simpson) AS expected, sum(gold_prob) AS gold,
        sum(sample_prob) AS sampled, sum(1 / support_size) AS uniform
    FROM known GROUP BY ALL
),
fits AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, estimate(gold - expected, gold - uniform) AS mixing,
        estimate(sampled - expected, sampled - uniform) AS control_mixing
    FROM clusters GROUP BY stratum
)
SELECT *, mixing_verdict(mixing, ceiling_min) AS verdict, rank_warning(stratum) AS warning
FROM fits JOIN mixing_ceilings('known') USING (stratum) ORDER BY stratum
