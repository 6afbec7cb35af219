-- Question: When the model gives its top token a probability, is it right that often?
-- Grain: run and bin of the top probability
-- Reading: gap is confidence − accuracy, so a positive one is overconfidence. A sparse bin has a
--   widened interval or none.
-- Note: gap is confidence − accuracy: above 0, the model is too sure of its top token.
-- Parameter bins: How many bins of equal width.
-- Table: run, subset, bin_low, bin_high, tokens, confidence, accuracy, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="confidence − accuracy" x=confidence control=control_gap null=0
-- Section: 9.1 Overconfidence
CREATE MACRO confidence(runs := NULL, bins := 10, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _equal_width_bin(top1_mass, bins) AS bin,
        count(*) AS n, sum(top1_mass) AS claimed,
        count_if(token_id = top1_id) AS hits, count_if(sample_id = top1_id) AS sampled_hits
    FROM sliced('tokens', runs, "by", cluster)
    WHERE top1_mass IS NOT NULL AND _require_count(bins, 'bins', 1000)
    GROUP BY run, bin, _cell
),
means AS (
    SELECT run, subset, in_blocks, warning, bin, sum(n)::BIGINT AS tokens,
        sum(claimed) / sum(n) AS confidence, sum(hits) / sum(n) AS accuracy,
        _ratio(claimed - hits, n) AS seen, _ratio(claimed - sampled_hits, n) AS drawn
    FROM clusters GROUP BY ALL
),
estimates AS (
    -- Here a hit can be as rare as a miss.
    SELECT *, greatest(confidence, 1 - confidence) AS sure,
        _for_bin(seen, tokens, sure, sure * (1 - sure)) AS gold,
        _for_bin(drawn, tokens, sure, sure * (1 - sure)) AS control
    FROM means
)
SELECT run, bin / bins AS bin_low, (bin + 1) / bins AS bin_high, tokens, confidence, accuracy,
    unnest(_main(gold, 'gap')), unnest(_further(control, 'control_gap')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, bin;
