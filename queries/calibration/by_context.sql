-- Question: How do loss and calibration change as the context gets longer?
-- Grain: run and band of context lengths
-- Reading: Each row covers the tokens before which the model had read between context_low and
--   context_high tokens. A falling loss means that the model makes use of the longer context. A
--   long document is read in windows, so with the default stride a short context can be the start
--   of a document or the start of a later window.
-- Formula: Within the band, gap is the mean of g − Σp², and loss is the mean of −ln g.
-- Note: gap is the real tokens' probability minus the probability that the model expects. Above 0
--   the model is too flat, and below 0 it is too sure.
-- Output columns: run, context_low, context_high, tokens, gap ± se, control_gap ±, loss ±, entropy,
--   in_blocks, warning, subset
-- Row keys: context_low
-- Subtracted too: entropy
-- Table: run, subset, context_low, context_high, tokens, loss, entropy, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="gold − expected probability" control=control_gap null=0
--   x="sqrt(context_low * context_high)" x_label="context length" x_scale=log
-- Chart: y=loss y_label="loss (nats)" x="sqrt(context_low * context_high)" x_label="context length"
--   x_scale=log
-- Section: 9.3 Overconfidence
WITH clusters AS (
    SELECT stratum, ceil(log2(context))::INTEGER AS band, cluster_id, count(*) AS n,
        -sum(gold_logprob) AS loss, sum(entropy) AS entropy,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL GROUP BY ALL
)
SELECT stratum, (1 << band) // 2 + 1 AS context_low, 1 << band AS context_high,
    sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS entropy,
    estimate(gold, n, -1, 1, enough := tokens >= 10) AS gap,
    estimate(sampled, n, -1, 1, enough := tokens >= 10) AS control_gap,
    estimate(loss, n, low := 0, enough := tokens >= 10) AS loss
FROM clusters GROUP BY stratum, band ORDER BY stratum, band
