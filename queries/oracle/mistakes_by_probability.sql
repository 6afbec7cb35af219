-- Question: At which probabilities are the tokens that the model overrates?
-- Grain: run, oracle and decade of the model's probability
-- Reading: Each row is about the tokens to which the model gives a probability from prob_low to
--   prob_high. model_mass and oracle_mass are the total probabilities that the two models give
--   those tokens. A mistake is a token that the model finds over c times as likely as the oracle
--   does, and mistake_share is the share of model_mass that is on mistakes. That share can be large
--   even where the two masses agree, since overrated and underrated tokens cancel out.
-- Formula: Over the tokens whose p is in the range, gap is the mean of Σ (p − q). mistake_share is
--   Σ p where p > c · q, divided by Σ p. impossible_share is the same share for the tokens with
--   q = 0.
-- Note: gap is model_mass − oracle_mass. Above 0 the model gives those tokens more than its oracle
--   does, and below 0 less.
-- Needs: an oracle (rows in pairs)
-- Parameter c = 10: How many times the oracle's probability makes a token a mistake: 4, 10 or 100.
-- Check c: one of 4, 10 or 100
-- Output columns: run, oracle_run, prob_low, prob_high, tokens, model_mass, oracle_mass, gap ± se,
--   mistake_mass, mistake_share ±, in_blocks, warning, subset, impossible_share ±
-- Row keys: prob_low
-- Subtracted too: model_mass, oracle_mass, mistake_mass
-- Table: run, oracle_run, subset, prob_low, prob_high, model_mass, oracle_mass, gap, ci_low,
--   ci_high, mistake_share
-- Chart: y=gap y_label="(model − oracle mass) / their mean" null=0
--   per="(model_mass + oracle_mass) / 2" x="prob_high / sqrt(10)" x_label="the model's probability"
--   x_scale=log
-- Chart: y=mistake_share y_label="share of that mass on mistakes" x="prob_high / sqrt(10)"
--   x_label="the model's probability" x_scale=log
-- Section: 13.2 The safe zone
WITH known AS NOT MATERIALIZED (
    SELECT *, CASE $c WHEN 4 THEN mistake_mass_by_decade_c4 WHEN 10 THEN mistake_mass_by_decade
        ELSE mistake_mass_by_decade_c100 END AS mistakes
    FROM sliced('pairs', tests_model := false)
),
clusters AS (
    SELECT stratum, cluster_id, count(model_mass_by_decade[1]) AS n, unnest(range(10)) AS d,
        unnest(decade_totals(model_mass_by_decade)) AS p,
        unnest(decade_totals(oracle_mass_by_decade)) AS q,
        unnest(decade_totals(mistakes)) AS mistaken,
        unnest(decade_totals(impossible_mass_by_decade)) AS ruled_out
    FROM known GROUP BY stratum, cluster_id
)
SELECT stratum, if(d < 9, ('1e-' || (d + 1))::DOUBLE, 0) AS prob_low,
    ('1e-' || d)::DOUBLE AS prob_high, sum(n)::BIGINT AS tokens, sum(p) / sum(n) AS model_mass,
    sum(q) / sum(n) AS oracle_mass, sum(mistaken) / sum(n) AS mistake_mass,
    estimate(p - q, n, -1, 1) AS gap, share(mistaken, p) AS mistake_share,
    share(ruled_out, p) AS impossible_share
FROM clusters GROUP BY stratum, d HAVING sum(p + q) > 0 ORDER BY stratum, d
