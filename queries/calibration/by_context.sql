-- Question: How do the gap and the loss change with the length of the context?
-- Grain: run and band of context lengths
-- Reading: gap is the mean of g − Σp² for contexts from context_low to context_high tokens. With
--   the default stride, short contexts come both from the start of a document and of a window.
-- Formula: gap is the mean of g − Σp², and loss that of −ln g, within the band.
-- Note: gap is gold − expected probability: above 0 the model is too flat, and below 0 too sure.
-- Table: run, subset, context_low, context_high, tokens, loss, entropy, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="gold − expected probability" control=control_gap null=0
--   x="sqrt(context_low * context_high)" x_label="context length" x_scale=log
-- Chart: y=loss y_label="loss (nats)" x="sqrt(context_low * context_high)" x_label="context length"
--   x_scale=log
-- Section: 9.3 Overconfidence
CREATE MACRO by_context(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, _band(context) AS band, count(*) AS n, -sum(gold_logprob) AS loss, sum(entropy) AS entropy,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY stratum, band, cluster_id
),
estimates AS (
    SELECT stratum, band, sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS entropy,
        _if_enough(_share_gap(gold, n), tokens) AS seen, _if_enough(_share_gap(sampled, n), tokens) AS control,
        _if_enough(_positive_mean(loss, n), tokens) AS nats
    FROM clusters GROUP BY stratum, band
)
SELECT stratum.run, _band_low(band) AS context_low, _band_high(band) AS context_high, tokens,
    seen.value AS gap, seen.se, seen.ci_low, seen.ci_high,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    nats.value AS loss, nats.se AS loss_se, nats.ci_low AS loss_ci_low, nats.ci_high AS loss_ci_high,
    entropy, stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, band;
