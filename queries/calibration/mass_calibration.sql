-- Question: Does the last tenth, or thousandth, of the model's mass get its share of the text?
-- Grain: run and band of cumulative mass
-- Reading: Sort the tokens by probability and lay them along 0 to 1. Calibrated text lands on that
--   line uniformly, so a band's exact share is its width. The columns are those of tail_calibration.
-- Formula: A token lands at the mass above it, plus a fraction of its own probability. gap is the
--   band's share of the model's mass less its share of the gold tokens.
-- Note: gap is model_share − gold_share: above 0, the model puts too much mass there.
-- Table: run, subset, mass_low, mass_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="1 - (mass_low + mass_high) / 2"
--   x_label="the model's mass below the token" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="1 - (mass_low + mass_high) / 2"
--   x_label="the model's mass below the token" x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.3 Where in the tail
CREATE MACRO mass_calibration(
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH all_spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster, "where")),
spectral AS NOT MATERIALIZED (FROM _untied('all_spectral')),
placed AS NOT MATERIALIZED (
    -- Irrational steps spread evenly over [0, 1), and alike in every version of DuckDB.
    SELECT *, _fraction(0.5 + doc // samples * 0.7548776662466927e0 + pos * 0.6180339887498949e0) AS part,
        gold_mass_above + part * gold_prob AS gold_mass, sample_mass_above + part * sample_prob AS sample_mass
    FROM _exact_or_sampled('spectral', runs, NULL, 100000, "by", cluster, "where")
),
counts AS (
    SELECT stratum, cluster_id, is_exact, _mass_slice(gold_mass) AS gold_slice, _mass_slice(sample_mass) AS model_slice, count(*) AS n
    FROM placed GROUP BY ALL
),
masses AS (
    SELECT stratum, cluster_id, slice, sum(n) * (_mass_edge(slice + 1) - _mass_edge(slice)) AS mass
    FROM counts, range(13) bands(slice) WHERE is_exact GROUP BY stratum, cluster_id, slice
)
SELECT stratum.run, _mass_edge(slice) AS mass_low, _mass_edge(slice + 1) AS mass_high,
    tokens, gold_count, model_count, gold_share, model_share, gap.value AS gap, gap.se, gap.ci_low, gap.ci_high,
    stratum.in_blocks, is_exact AS exact, stratum.warning, stratum.subset
FROM _slices('counts', 'masses') ORDER BY stratum, slice;
