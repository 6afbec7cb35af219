-- Question: How much of the model's mass ranks above its first mistake?
-- Grain: run and oracle
-- Reading: A mistake is a token that the model finds over c times as likely as the oracle does. Go
--   down the model's tokens from the likeliest, and stop at the first mistake. The tokens before it
--   are the safe zone, which a truncation rule could keep without risk. safe_mass is their mean
--   total probability, and median_safe_size is their median number. mistake_mass is the probability
--   on all mistakes. If a worse model has the same oracle, growth is how much larger this model's
--   safe_mass is.
-- Formula: safe_mass is the mean of Σ p over the tokens above every mistake. mistake_mass is the
--   mean of Σ p over the tokens with p > c · q. growth is a paired difference from versus, the next
--   worse model with the same oracle.
-- Needs: an oracle (rows in pairs)
-- Parameter c = 10: How many times the oracle's probability makes a token a mistake: 4, 10 or 100.
-- Check c: one of 4, 10 or 100
-- Output columns: run, oracle_run, tokens, median_safe_size, safe_mass ± se, mistake_mass ±,
--   versus, growth_tokens, growth ±, in_blocks, warning, subset
-- Subtracted too: median_safe_size
-- Table: run, oracle_run, subset, median_safe_size, safe_mass, ci_low, ci_high, mistake_mass,
--   growth
-- Chart: y=safe_mass y_label="mass in the safe zone"
-- Chart: y=mistake_mass y_label="mass on mistakes"
-- Section: 13.1 The safe zone
WITH known AS NOT MATERIALIZED (
    SELECT *,
        CASE $c WHEN 4 THEN safe_mass_c4 WHEN 10 THEN safe_mass ELSE safe_mass_c100 END AS safe,
        CASE $c WHEN 4 THEN safe_size_c4 WHEN 10 THEN safe_size ELSE safe_size_c100 END AS size,
        CASE $c WHEN 4 THEN mistake_mass_c4 WHEN 10 THEN mistake_mass ELSE mistake_mass_c100 END
            AS mistaken
    FROM sliced('pairs', tests_model := false) WHERE safe_mass IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(safe) AS safe, sum(mistaken) AS mistaken
    FROM known GROUP BY ALL
),
means AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, share(safe, n) AS safe_mass,
        share(mistaken, n) AS mistake_mass
    FROM clusters GROUP BY stratum
),
sizes AS (
    SELECT stratum, median(size)::DOUBLE AS median_safe_size
    FROM known WHERE is_ranked(stratum, doc, pos) GROUP BY stratum
),
growths(its, versus, growth_tokens, growth) AS (FROM safe_zone_growth($c))
SELECT *, rank_warning(stratum) AS warning
FROM means JOIN sizes USING (stratum)
LEFT JOIN growths ON same_subset(its, stratum) AND its.partner = stratum.partner ORDER BY stratum
