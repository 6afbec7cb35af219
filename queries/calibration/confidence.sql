-- Question: Is the model's first guess right as often as its probability says?
-- Grain: run and bin of the top probability
-- Reading: Positions are put in bins by the probability of the model's top token. confidence is the
--   mean of that probability, and accuracy is how often the top token was the real one. A bin with
--   few tokens has a widened interval or none. Generated text cannot show whether a model is
--   calibrated. So it gets an accuracy only if its sampler is pure, where the gap should be 0.
-- Formula: confidence is the mean of max p in the bin. accuracy is the share of positions whose
--   gold token is the top token.
-- Note: gap is confidence − accuracy. Above 0 the model is too sure of its top token, and below 0
--   it is not sure enough.
-- Parameter bins = 10: The number of bins, which have equal widths.
-- Check bins: a whole number from 1 to 1000
-- Output columns: run, bin_low, bin_high, tokens, confidence, accuracy, gap ± se, control_gap ±,
--   in_blocks, warning, subset
-- Row keys: bin_low
-- Table: run, subset, bin_low, bin_high, tokens, confidence, accuracy, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="confidence − accuracy" x=confidence control=control_gap null=0
-- Section: 9.1 Overconfidence
WITH clusters AS (
    SELECT stratum, least(trunc(top1_mass * $bins), $bins - 1) AS bin, cluster_id, count(*) AS n,
        sum(top1_mass) AS claimed, count_if(token_id = top1_id) AS hits,
        count_if(sample_id = top1_id) AS sampled_hits
    FROM sliced('tokens') WHERE top1_mass IS NOT NULL GROUP BY ALL
),
bins AS (
    SELECT stratum, bin / $bins AS bin_low, (bin + 1) / $bins AS bin_high, sum(n)::BIGINT AS tokens,
        sum(claimed) / sum(n) AS confidence, sum(hits) / sum(n) AS accuracy,
        -- Until a bin expects some hits and some misses, its error is at least the binomial one.
        -- The samples of a prompt count once.
        tokens / stratum.samples AS size, least(confidence, 1 - confidence) AS rarer,
        CASE WHEN size < 30 OR size * rarer < 20
            THEN sqrt(greatest(rarer * (1 - rarer), 1 / (4 * size)) / size) END AS floor,
        estimate(claimed - hits, n, confidence - 1, confidence, size >= 10, floor) AS gap,
        estimate(claimed - sampled_hits, n, confidence - 1, confidence, size >= 10, floor)
            AS control_gap
    FROM clusters GROUP BY stratum, bin
),
own_text AS (
    SELECT run, temperature IS DISTINCT FROM 1 AS is_steered,
        run || ' is the model''s own text, which cannot show its calibration. Ingest real text, '
        || 'or use the analysis answers to see how often it is right.' AS warning
    FROM main.runs WHERE role = 'generated'
)
SELECT * REPLACE (if(is_steered, NULL, accuracy) AS accuracy, if(is_steered, NULL, gap) AS gap)
FROM bins LEFT JOIN own_text ON run = stratum.run ORDER BY stratum, bin_low
