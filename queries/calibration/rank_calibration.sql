-- Question: Do tokens of each rank come as often as the model says?
-- Grain: run and band of ranks
-- Reading: A token's rank is its place when the tokens are sorted from most to least likely, as
--   top-k does. Each row is about the ranks from rank_low to rank_high, both included. model_share
--   is the probability that the model gives to those ranks, and gold_share is the share of real
--   tokens that have them. The other columns are as in tail_calibration.
-- Formula: gap is the mean of Σ p over the band's ranks, minus the share of gold tokens with such a
--   rank.
-- Note: gap is model_share − gold_share. Above 0 the model gives those tokens too much, and below 0
--   too little.
-- Output columns: run, rank_low, rank_high, tokens, gold_count, model_count, gold_share,
--   model_share, gap ± se, in_blocks, exact, warning, subset
-- Row keys: rank_low
-- Subtracted too: gold_share, model_share
-- Table: run, subset, rank_low, rank_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="sqrt(rank_low * rank_high)"
--   x_label="the token's rank" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="sqrt(rank_low * rank_high)" x_label="the token's rank"
--   x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.2 Where in the tail
WITH with_spectrum AS NOT MATERIALIZED (FROM spectral()),
exact_rows AS NOT MATERIALIZED (FROM untied('with_spectrum')),
-- Band b has the ranks above 2^(b − 1), up to 2^b.
tallies AS (
    SELECT stratum, cluster_id, is_exact, ceil(log2(gold_rank))::INTEGER AS gold_slice,
        ceil(log2(sample_rank))::INTEGER AS model_slice, count(*) AS n
    FROM exact_or_sampled('exact_rows', exact := NULL, positions := 100000) GROUP BY ALL
),
summed AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, support_size, len(counts) AS levels,
        running_totals(mass) AS mass_to, running_totals(counts) AS tokens_to
    FROM (
        SELECT *, list_transform(logprobs, lambda l, i: counts[i] * exp(l)) AS mass FROM exact_rows
    )
),
edges AS NOT MATERIALIZED (
    SELECT *, least(place_of_total(tokens_to, 1 << band), levels) AS place,
        (1 << band) >= tokens_to[-1] AS is_last
    FROM (
        SELECT *, unnest(range(ceil(log2(support_size))::INTEGER + 1))::INTEGER AS band FROM summed
    )
),
-- The mass up to a band's last rank counts for that band, and against the next.
band_masses AS (
    SELECT stratum, cluster_id, unnest([band, band + 1]) AS slice,
        unnest([sum(mass), -sum(if(is_last, 0, mass))]) AS mass
    FROM (SELECT *, total_at(mass_to, place) AS mass FROM edges) GROUP BY stratum, cluster_id, band
)
SELECT *, (1 << slice) // 2 + 1 AS rank_low, 1 << slice AS rank_high
FROM slice_gaps('tallies', 'band_masses') ORDER BY stratum, slice
