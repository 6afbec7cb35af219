-- Question: Does each band of ranks get the probability that it deserves?
-- Grain: run and band of ranks
-- Reading: As tail_calibration, with ranks from rank_low to rank_high inclusive.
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
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000
) AS TABLE
WITH all_spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster)),
spectral AS NOT MATERIALIZED (FROM _untied('all_spectral')),
counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell, is_exact,
        ceil(log2(gold_rank))::INTEGER AS gold_slice,
        ceil(log2(sample_rank))::INTEGER AS model_slice, count(*) AS n
    FROM _exact_or_sampled('spectral', runs, NULL, 100000, "by", cluster)
    GROUP BY run, _cell, is_exact, gold_slice, model_slice
),
summed AS NOT MATERIALIZED (
    SELECT *, unnest(range(ceil(log2(support_size))::INTEGER + 1))::INTEGER AS slice
    FROM (
        SELECT run, _cell, support_size, _running(mass) AS mass_to, _running(counts) AS tokens_to, len(counts) AS levels
        FROM (SELECT *, list_transform(logprobs, lambda l, i: counts[i] * exp(l)) AS mass FROM spectral)
    )
),
-- The mass up to a band's last rank counts for it, and against the next.
masses AS (
    SELECT run, _cell, unnest([edge, edge + 1]) AS slice, unnest([sum(mass), -sum(mass * (NOT last)::INTEGER)]) AS mass
    FROM (
        SELECT run, _cell, slice AS edge, _total_at(mass_to, place) AS mass, (1 << slice) >= tokens_to[-1] AS last
        FROM (SELECT *, least(_place_of_total(tokens_to, 1 << slice), levels) AS place FROM summed)
    )
    GROUP BY run, _cell, edge
)
SELECT run, (1 << slice) // 2 + 1 AS rank_low, 1 << slice AS rank_high, * EXCLUDE (run, slice)
FROM _slices('counts', 'masses') ORDER BY run, subset, slice;
