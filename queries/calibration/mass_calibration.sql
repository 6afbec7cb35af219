-- Question: Does the last tenth, or thousandth, of the model's mass get its share of the text?
-- Grain: run and band of cumulative mass
-- Reading: Sort the tokens by probability and lay them along 0 to 1. Calibrated text lands on that
--   line uniformly, so a band's exact share is its width. The columns are those of tail_calibration.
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
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000
) AS TABLE
WITH all_spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster)),
spectral AS NOT MATERIALIZED (FROM _untied('all_spectral')),
counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell, is_exact,
        _mass_slice(gold_mass) AS gold_slice, _mass_slice(sample_mass) AS model_slice, count(*) AS n
    FROM (
        -- Irrational steps spread evenly over [0, 1), and alike in every version of DuckDB.
        SELECT *, _fraction(0.5 + doc * 0.7548776662466927e0 + pos * 0.6180339887498949e0) AS part,
            gold_mass_above + part * gold_prob AS gold_mass,
            sample_mass_above + part * sample_prob AS sample_mass
        FROM _exact_or_sampled('spectral', runs, NULL, 100000, "by", cluster)
    )
    GROUP BY run, _cell, is_exact, gold_slice, model_slice
),
masses AS (
    SELECT run, _cell, slice, sum(n) * (_mass_edge(slice + 1) - _mass_edge(slice)) AS mass
    FROM counts, range(13) bands(slice) WHERE is_exact GROUP BY run, _cell, slice
)
SELECT run, _mass_edge(slice) AS mass_low, _mass_edge(slice + 1) AS mass_high, * EXCLUDE (run, slice)
FROM _slices('counts', 'masses') ORDER BY run, subset, slice;
