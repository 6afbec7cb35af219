-- Question: Does the last tenth, or thousandth, of the model's mass get its share of the text?
-- Grain: run and band of cumulative mass
-- Reading: As tail_calibration. A token stands at its mass above plus a random part of its own
--   probability, so, ties aside, a calibrated model has both shares at mass_high − mass_low.
-- Table: run, subset, mass_low, mass_high, gold_count, model_count, gold_share, model_share, gap,
--   ci_low, ci_high
-- Chart: y=gold_share y_label="share of gold tokens" y_scale=log control=model_share
--   x="1 - (mass_low + mass_high) / 2" x_label="the model's mass below the token" x_scale=log
-- Chart: y=gap y_label="(model − gold) / their mean\n(above 0: too much mass)" null=0
--   per="(gold_share + model_share) / 2" x="1 - (mass_low + mass_high) / 2"
--   x_label="the model's mass below the token" x_scale=log
-- Section: 6.3 Where in the tail
CREATE MACRO mass_calibration(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell,
        _mass_slice(gold_mass) AS gold_slice,
        _mass_slice(sample_mass) AS model_slice, count(*) AS n
    FROM (
        -- Irrational steps spread evenly over [0, 1), and alike in every version of DuckDB.
        SELECT *, (0.5 + doc * 0.7548776662466927e0 + pos * 0.6180339887498949e0) % 1 AS part,
            gold_mass_above + part * gold_prob AS gold_mass,
            sample_mass_above + part * sample_prob AS sample_mass
        FROM sliced('tokens', runs, "by", cluster)
        WHERE gold_mass_above IS NOT NULL AND sample_mass_above IS NOT NULL
    )
    GROUP BY run, _cell, gold_slice, model_slice
)
SELECT run, _mass_edge(slice) AS mass_low, _mass_edge(slice + 1) AS mass_high, * EXCLUDE (run, slice)
FROM _slices('counts') ORDER BY run, subset, slice;
