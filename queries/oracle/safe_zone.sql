-- Question: How much of the model's head is free of mistakes, and does that grow in a better model?
-- Grain: run and oracle
-- Reading: A mistake is a token with p > c · q, and the safe zone is every token above all
--   mistakes. growth is the paired gain in safe_mass over versus, the next worse model with the
--   same oracle.
-- Formula: safe_mass is the mean of Σ p over the tokens above every mistake, and mistake_mass that
--   of Σ p over the mistakes.
-- Needs: an oracle (rows in pairs)
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, oracle_run, subset, median_safe_size, safe_mass, ci_low, ci_high, mistake_mass,
--   growth
-- Chart: y=safe_mass y_label="mass in the safe zone"
-- Chart: y=mistake_mass y_label="mass on mistakes"
-- Section: 13.1 The safe zone
CREATE MACRO safe_zone(runs := NULL, c := 10, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE safe_mass IS NOT NULL
),
clusters AS (
    SELECT stratum, count(*) AS n, sum(_for_ratio(c, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe,
        sum(_for_ratio(c, mistake_mass_c4, mistake_mass, mistake_mass_c100)) AS mistaken
    FROM known GROUP BY stratum, cluster_id
),
means AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _share(safe, n) AS zone, _share(mistaken, n) AS wrong FROM clusters GROUP BY stratum
),
sizes AS (
    SELECT stratum, _median(_for_ratio(c, safe_size_c4, safe_size, safe_size_c100), doc, pos, output_rows) AS median_safe_size,
        _percentile_warning(any_value(output_rows)) AS thinned
    FROM known GROUP BY stratum
),
growths(its, versus, growth_tokens, growth) AS (FROM _safe_zone_growth(runs, c, "by", cluster, "where")),
estimates AS (
    FROM means JOIN sizes USING (stratum) LEFT JOIN growths ON _same_subset(its, stratum) AND its.partner = stratum.partner
)
SELECT stratum.run, stratum.partner AS oracle_run, tokens, median_safe_size, zone.value AS safe_mass, zone.se, zone.ci_low, zone.ci_high,
    wrong.value AS mistake_mass, wrong.se AS mistake_mass_se,
    wrong.ci_low AS mistake_mass_ci_low, wrong.ci_high AS mistake_mass_ci_high,
    versus, growth_tokens,
    growth.value AS growth, growth.se AS growth_se, growth.ci_low AS growth_ci_low, growth.ci_high AS growth_ci_high,
    stratum.in_blocks, _warnings(warning, thinned) AS warning, stratum.subset
FROM _with_doubts('estimates', runs) ORDER BY stratum;
