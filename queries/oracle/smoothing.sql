-- Question: Is the model its oracle plus uniform noise, or wrong in other ways?
-- Grain: run and oracle
-- Reading: Think of each distribution as an arrow that starts at the uniform distribution. Uniform
--   noise shortens the arrow without turning it. scale is the length of the model's arrow divided
--   by the oracle's, and cosine is the cosine of the angle between the two. So if noise is the only
--   difference, cosine is 1, and mixing, the share of noise, is 1 − scale. Other errors lower the
--   cosine, and also inflate mixing. Real noise could not exceed the ceiling that the model's least
--   likely token sets, whose median is ceiling_median.
-- Formula: Let a = p − u and b = q − u, for the uniform u. Then scale is |a| / |b|, cosine is
--   a·b / (|a| |b|), and mixing is 1 − a·b / |b|². The ceiling at a position is V · min p.
-- Needs: an oracle (rows in pairs)
-- Output columns: run, oracle_run, tokens, scale ±, cosine ±, mixing ± se, ceiling_min,
--   ceiling_median, in_blocks, warning, subset
-- Subtracted too: ceiling_min, ceiling_median
-- Table: run, oracle_run, subset, scale, cosine, mixing, ci_low, ci_high, ceiling_median
-- Chart: y=scale null=1
-- Chart: y=cosine null=1
-- Chart: y=mixing y_label="mixing, λ" control=ceiling_median control_label="median ceiling" null=0
-- Section: 12 Smoothing or disorder
WITH known AS NOT MATERIALIZED (FROM sliced('pairs', tests_model := false) WHERE dot IS NOT NULL),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(simpson - 1 / support_size) AS aa,
        sum(oracle_simpson - 1 / support_size) AS bb, sum(dot - 1 / support_size) AS ab
    FROM known GROUP BY ALL
),
fits AS (
    SELECT stratum, overall(n)::BIGINT AS tokens,
        jackknife(sqrt(abs(aa / nullif(bb, 0))), low := 0) AS scale,
        jackknife(ab / nullif(sqrt(abs(aa * bb)), 0), -1, 1) AS cosine,
        jackknife(1 - ab / nullif(bb, 0)) AS mixing
    FROM leaving_out('clusters') GROUP BY stratum
)
SELECT *, rank_warning(stratum) AS warning
FROM fits JOIN mixing_ceilings('known') USING (stratum) ORDER BY stratum
