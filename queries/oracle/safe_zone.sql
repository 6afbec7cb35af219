-- Question: How much of the model's head is free of mistakes, and does that grow in a better model?
-- Grain: run and oracle
-- Reading: A mistake is a token with p > c · q, and the safe zone is every token above all
--   mistakes. growth is the paired gain in safe_mass over versus, the next worse model with the
--   same oracle.
-- Needs: an oracle (rows in pairs)
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, oracle_run, subset, median_safe_size, safe_mass, ci_low, ci_high, mistake_mass,
--   growth
-- Chart: y=safe_mass y_label="mass in the safe zone"
-- Chart: y=mistake_mass y_label="mass on mistakes"
-- Section: 13.1 The safe zone
CREATE MACRO safe_zone(runs := NULL, c := 10, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(_for_ratio(c, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe,
        sum(_for_ratio(c, mistake_mass_c4, mistake_mass, mistake_mass_c100)) AS mistaken
    FROM sliced('pairs', runs, "by", cluster, false) WHERE safe_mass IS NOT NULL
    GROUP BY run, oracle_run, _cell
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(safe, n) AS zone, _ratio(mistaken, n) AS wrong
    FROM clusters GROUP BY ALL
),
sizes AS (
    SELECT run, oracle_run, subset AS its_subset,
        _median(_for_ratio(c, safe_size_c4, safe_size, safe_size_c100), doc, pos, output_rows) AS median_safe_size,
        _percentile_warning(any_value(output_rows)) AS thinned
    FROM sliced('pairs', runs, "by", cluster, false) GROUP BY ALL
)
SELECT e.run, e.oracle_run, e.tokens, median_safe_size, unnest(_main(zone, 'safe_mass')),
    unnest(_further(wrong, 'mistake_mass')), versus, g.tokens AS growth_tokens,
    unnest(_further(growth, 'growth')), e.in_blocks, _warnings(_warnings(doubt, e.warning), thinned) AS warning, e.subset
FROM estimates e JOIN sizes USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
LEFT JOIN _safe_zone_growth(runs, c, "by", cluster) g
    ON g.run = e.run AND g.oracle_run = e.oracle_run AND g.subset IS NOT DISTINCT FROM e.subset
WHERE e.subset IS NOT DISTINCT FROM its_subset ORDER BY e.run, e.oracle_run, e.subset;
