-- Question: Does each band of ranks get the probability that it deserves?
-- Grain: run and band of ranks
-- Reading: As tail_calibration, with ranks from rank_low to rank_high inclusive.
-- Formula: gap is the mean of Σ p over the band's ranks, less the share of gold tokens with such a
--   rank.
-- Note: gap is model_share − gold_share: above 0, the model puts too much mass there.
-- Table: run, subset, rank_low, rank_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="sqrt(rank_low * rank_high)"
--   x_label="the token's rank" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="sqrt(rank_low * rank_high)" x_label="the token's rank"
--   x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.2 Where in the tail
CREATE MACRO rank_calibration(
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH all_spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster, "where")),
spectral AS NOT MATERIALIZED (FROM _untied('all_spectral')),
counts AS (
    SELECT stratum, cluster_id, is_exact, _band(gold_rank) AS gold_slice, _band(sample_rank) AS model_slice, count(*) AS n
    FROM _exact_or_sampled('spectral', runs, NULL, 100000, "by", cluster, "where") GROUP BY ALL
),
summed AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, support_size, _running(mass) AS mass_to, _running(counts) AS tokens_to, len(counts) AS levels
    FROM (SELECT *, list_transform(logprobs, lambda l, i: counts[i] * exp(l)) AS mass FROM spectral)
),
edges AS NOT MATERIALIZED (
    SELECT *, least(_place_of_total(tokens_to, _band_high(edge)), levels) AS place, _band_high(edge) >= tokens_to[-1] AS is_last
    FROM (SELECT *, unnest(range(_band(support_size) + 1))::INTEGER AS edge FROM summed)
),
-- The mass up to a band's last rank counts for it, and against the next.
masses AS (
    SELECT stratum, cluster_id, unnest([edge, edge + 1]) AS slice, unnest([sum(mass), -sum(if(is_last, 0, mass))]) AS mass
    FROM (SELECT *, _total_at(mass_to, place) AS mass FROM edges) GROUP BY stratum, cluster_id, edge
)
SELECT stratum.run, _band_low(slice) AS rank_low, _band_high(slice) AS rank_high,
    tokens, gold_count, model_count, gold_share, model_share, gap.value AS gap, gap.se, gap.ci_low, gap.ci_high,
    stratum.in_blocks, is_exact AS exact, stratum.warning, stratum.subset
FROM _slices('counts', 'masses') ORDER BY stratum, slice;
