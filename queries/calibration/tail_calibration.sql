-- Question: Do unlikely tokens get more probability than they deserve, and how far down?
-- Grain: run and decade of probability
-- Reading: model_share, the share of sampled tokens in a decade, is the mass that the model puts
--   there. gold_share is the mass that belongs there. A positive gap means too much. Under 10
--   events in all there is no interval, and with none there is no row.
-- Table: run, subset, prob_low, prob_high, gold_count, model_count, gold_share, model_share, gap,
--   ci_low, ci_high
-- Chart: y=gold_share y_label="share of gold tokens" y_scale=log control=model_share
--   x="prob_high / sqrt(10)" x_label="the token's probability" x_scale=log
-- Chart: y=gap y_label="(model − gold) / their mean\n(above 0: too much mass)" null=0
--   per="(gold_share + model_share) / 2" x="prob_high / sqrt(10)" x_label="the token's probability"
--   x_scale=log
-- Section: 6.1 Where in the tail
CREATE MACRO tail_calibration(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell, count(*) AS n,
        _decade(gold_logprob, 300) AS gold_slice, _decade(sample_logprob, 300) AS model_slice
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL
    GROUP BY run, _cell, gold_slice, model_slice
)
SELECT run, _decade_low(slice, 300) AS prob_low, _decade_high(slice) AS prob_high,
    * EXCLUDE (run, slice)
FROM _slices('counts') ORDER BY run, subset, slice;
