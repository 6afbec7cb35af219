-- Question: Can a threshold remove every token that the oracle rules out, and at what cost?
-- Grain: run and oracle
-- Reading: A token is ruled out if q is under support_floor. The threshold is the largest p among
--   those, and lost_mass the oracle's mass that goes with them. unmixing is V · threshold, the λ
--   whose removal would do the same; impossible_share is how often it reaches 1.
--   outside_mass is the model's mass on the tokens that are ruled out, and impossible_mass that where q is 0.
-- Formula: The threshold is the largest p where q < support_floor. lost_mass is the mean of Σ q,
--   and cut_mass that of Σ p, over the tokens with p at or under it.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, threshold_median, lost_mass, ci_low, ci_high, outside_mass,
--   unmixing_median, impossible_share
-- Chart: y=lost_mass y_label="oracle mass lost"
-- Chart: y=impossible_share y_label="positions beyond un-mixing"
-- Section: 14 Recovering the support
CREATE MACRO support_recovery(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE support_lost_mass IS NOT NULL
),
clusters AS (
    SELECT stratum, count(*) AS n, sum(support_lost_mass) AS lost, sum(outside_mass) AS outside,
        sum(support_cut_mass) AS cut, count_if(support_size * support_threshold >= 1) AS impossible,
        sum(impossible_mass) AS zeros, count(impossible_mass) AS with_zeros
    FROM known GROUP BY stratum, cluster_id
),
means AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _share(lost, n) AS cost, _share(outside, n) AS stray,
        _share(cut, n) AS removed, _share(impossible, n) AS beyond, _share(zeros, with_zeros) AS never
    FROM clusters GROUP BY stratum
),
thresholds AS (
    SELECT stratum, any_value(support_floor) AS support_floor, max(support_threshold) AS threshold_max,
        _median(support_threshold::FLOAT, doc, pos, output_rows) AS threshold_median,
        _median((support_size * support_threshold)::FLOAT, doc, pos, output_rows) AS unmixing_median,
        _percentile_warning(any_value(output_rows)) AS thinned
    FROM known GROUP BY stratum
),
estimates AS (FROM means JOIN thresholds USING (stratum))
SELECT stratum.run, stratum.partner AS oracle_run, tokens, support_floor, threshold_median, threshold_max,
    cost.value AS lost_mass, cost.se, cost.ci_low, cost.ci_high,
    removed.value AS cut_mass, removed.se AS cut_mass_se,
    removed.ci_low AS cut_mass_ci_low, removed.ci_high AS cut_mass_ci_high,
    stray.value AS outside_mass, stray.se AS outside_mass_se,
    stray.ci_low AS outside_mass_ci_low, stray.ci_high AS outside_mass_ci_high, unmixing_median,
    beyond.value AS impossible_share, beyond.se AS impossible_share_se,
    beyond.ci_low AS impossible_share_ci_low, beyond.ci_high AS impossible_share_ci_high,
    stratum.in_blocks, _warnings(warning, thinned) AS warning, stratum.subset, never.value AS impossible_mass, never.se AS impossible_mass_se,
    never.ci_low AS impossible_mass_ci_low, never.ci_high AS impossible_mass_ci_high
FROM _with_doubts('estimates', runs) ORDER BY stratum;
