-- Question: Does the last 10% or 1% of the model's mass get its share of real tokens?
-- Grain: run and band of cumulative mass
-- Reading: Sort the tokens from most to least likely and add up their probabilities, as top-p does.
--   Each token then has a place between 0 and 1, and each row is about the places from mass_low to
--   mass_high. If the model is right, a band that holds 9% of its mass also holds 9% of the real
--   tokens. model_share is the band's share of the model's mass, and gold_share is its share of the
--   real tokens. The other columns are as in tail_calibration.
-- Formula: A token's place is the mass of all likelier tokens, plus a fraction of its own
--   probability. gap is the band's share of the model's mass minus its share of the gold tokens.
--   Where exact is true, the model's share is the band's width.
-- Note: gap is model_share − gold_share. Above 0 the model gives those tokens too much, and below 0
--   too little.
-- Output columns: run, mass_low, mass_high, tokens, gold_count, model_count, gold_share,
--   model_share, gap ± se, in_blocks, exact, warning, subset
-- Row keys: mass_low
-- Subtracted too: gold_share, model_share
-- Table: run, subset, mass_low, mass_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="1 - (mass_low + mass_high) / 2"
--   x_label="the model's mass below the token" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="1 - (mass_low + mass_high) / 2"
--   x_label="the model's mass below the token" x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.3 Where in the tail
WITH with_spectrum AS NOT MATERIALIZED (FROM spectral()),
exact_rows AS NOT MATERIALIZED (FROM untied('with_spectrum')),
placed AS NOT MATERIALIZED (
    -- Irrational steps spread evenly over [0, 1), and alike in every version of DuckDB.
    SELECT *, 0.5 + prompt_id * 0.7548776662466927e0 + pos * 0.6180339887498949e0 AS step,
        gold_mass_above + (step - floor(step)) * gold_prob AS gold,
        sample_mass_above + (step - floor(step)) * sample_prob AS drawn
    FROM exact_or_sampled('exact_rows', exact := NULL, positions := 100000)
),
tallies AS (
    SELECT stratum, cluster_id, is_exact, count(*) AS n,
        CASE WHEN gold < 0.9 THEN floor(gold * 10)::INTEGER WHEN gold < 0.99 THEN 9
            WHEN gold < 0.999 THEN 10 WHEN gold < 0.9999 THEN 11 ELSE 12 END AS gold_slice,
        CASE WHEN drawn < 0.9 THEN floor(drawn * 10)::INTEGER WHEN drawn < 0.99 THEN 9
            WHEN drawn < 0.999 THEN 10 WHEN drawn < 0.9999 THEN 11 ELSE 12 END AS model_slice
    FROM placed GROUP BY ALL
),
bands AS (
    SELECT slice, edges[slice + 1] AS mass_low, edges[slice + 2] AS mass_high
    FROM range(13) AS numbers(slice),
        (SELECT [0, .1, .2, .3, .4, .5, .6, .7, .8, .9, .99, .999, .9999, 1]::DOUBLE[] AS edges)
),
widths AS (
    SELECT stratum, cluster_id, slice, sum(n * (mass_high - mass_low)) AS mass
    FROM tallies, bands WHERE is_exact GROUP BY ALL
)
FROM slice_gaps('tallies', 'widths') JOIN bands USING (slice) ORDER BY stratum, slice
