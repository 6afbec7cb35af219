-- Question: How much of the model's head is free of mistakes, and does that grow in a better model?
-- Grain: run and oracle
-- Reading: A mistake is a token with p > c · q, and the safe zone is every token above all
--   mistakes. growth is the paired gain in safe_mass over versus, the next worse model with the
--   same oracle.
-- Needs: an oracle (rows in pairs)
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, oracle_run, median_safe_size, safe_mass, ci_low, ci_high, mistake_mass, growth
-- Chart: y=safe_mass y_label="mass in the safe zone"
-- Chart: y=mistake_mass y_label="mass on mistakes"
-- Section: 13.1 The safe zone
CREATE MACRO safe_zone(runs := NULL, c := 10) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, count(*) AS n,
        sum(_for_ratio(c, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe,
        sum(_for_ratio(c, mistake_mass_c4, mistake_mass, mistake_mass_c100)) AS mistaken
    FROM _pairs WHERE _selected(run, runs) GROUP BY run, oracle_run, cluster
),
estimates AS (
    SELECT run, oracle_run, _ratio(safe, n) AS zone, _ratio(mistaken, n) AS wrong
    FROM clusters GROUP BY run, oracle_run
),
sizes AS (
    SELECT run, oracle_run,
        median(_for_ratio(c, safe_size_c4, safe_size, safe_size_c100)) AS median_safe_size
    FROM _pairs WHERE _selected(run, runs) GROUP BY run, oracle_run
)
SELECT run, oracle_run, tokens, median_safe_size, unnest(_main(zone, 'safe_mass')),
    unnest(_further(wrong, 'mistake_mass')),
    versus, growth_tokens, unnest(_further(growth, 'growth')), in_blocks, warning
FROM estimates JOIN sizes USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
LEFT JOIN _safe_zone_growth(runs, c) USING (run, oracle_run)
ORDER BY run, oracle_run;
