-- Question: Can a threshold remove every token that the oracle rules out, and at what cost?
-- Grain: run and oracle
-- Reading: A token is ruled out if q is under support_floor. The threshold is the largest p among
--   those, and lost_mass the oracle's mass that goes with them. unmixing is V · threshold, the λ
--   whose removal would do the same; impossible_share is how often it reaches 1.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, threshold_median, lost_mass, ci_low, ci_high, outside_mass,
--   unmixing_median, impossible_share
-- Chart: y=lost_mass y_label="oracle mass lost"
-- Chart: y=impossible_share y_label="positions beyond un-mixing"
-- Section: 14 Recovering the support
CREATE MACRO support_recovery(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(support_lost_mass) AS lost, sum(outside_mass) AS outside,
        sum(support_cut_mass) AS cut, count_if(support_size * support_threshold >= 1) AS impossible
    FROM sliced('pairs', runs, "by", cluster, false) WHERE support_lost_mass IS NOT NULL
    GROUP BY run, oracle_run, _cell
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(lost, n) AS cost, _ratio(outside, n) AS stray,
        _ratio(cut, n) AS removed, _ratio(impossible, n) AS beyond
    FROM clusters GROUP BY ALL
),
thresholds AS (
    SELECT run, oracle_run, subset AS its_subset, any_value(support_floor) AS support_floor,
        _median(support_threshold::FLOAT, doc, pos, output_rows) AS threshold_median,
        max(support_threshold) AS threshold_max,
        _median((support_size * support_threshold)::FLOAT, doc, pos, output_rows) AS unmixing_median,
        _percentile_warning(any_value(output_rows)) AS thinned
    FROM sliced('pairs', runs, "by", cluster, false) GROUP BY ALL
)
SELECT run, oracle_run, tokens, support_floor, threshold_median, threshold_max,
    unnest(_main(cost, 'lost_mass')), unnest(_further(removed, 'cut_mass')),
    unnest(_further(stray, 'outside_mass')),
    unmixing_median, unnest(_further(beyond, 'impossible_share')), in_blocks,
    _warnings(_warnings(doubt, warning), thinned) AS warning, subset
FROM estimates JOIN thresholds USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
WHERE subset IS NOT DISTINCT FROM its_subset ORDER BY run, oracle_run, subset;
