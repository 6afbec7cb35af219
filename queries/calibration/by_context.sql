-- Question: How do the gap and the loss change with the length of the context?
-- Grain: run and band of context lengths
-- Reading: gap is the mean of g − Σp² for contexts from context_low to context_high tokens. With
--   the default stride, short contexts come both from the start of a document and of a window.
-- Note: gap is gold − expected probability: above 0 the model is too flat, and below 0 too sure.
-- Table: run, subset, context_low, context_high, tokens, loss, entropy, gap, ci_low, ci_high,
--   control_gap
-- Chart: y=gap y_label="gold − expected probability" control=control_gap null=0
--   x="sqrt(context_low * context_high)" x_label="context length" x_scale=log
-- Chart: y=loss y_label="loss (nats)" x="sqrt(context_low * context_high)" x_label="context length"
--   x_scale=log
-- Section: 9.3 Overconfidence
CREATE MACRO by_context(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), ceil(log2(context))::INTEGER AS band,
        count(*) AS n, -sum(gold_logprob) AS loss, sum(entropy) AS entropy,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY run, band, _cell
),
means AS (
    SELECT run, subset, in_blocks, warning, band, sum(n)::BIGINT AS tokens,
        sum(entropy) / sum(n) AS entropy,
        _ratio(gold, n) AS seen, _ratio(sampled, n) AS drawn, _ratio(loss, n) AS lost
    FROM clusters GROUP BY ALL
),
estimates AS (
    SELECT *, _if_enough(seen, tokens) AS gold, _if_enough(drawn, tokens) AS control,
        _if_enough(lost, tokens) AS nats
    FROM means
)
SELECT run, (1 << band) // 2 + 1 AS context_low, 1 << band AS context_high, tokens,
    unnest(_main(gold, 'gap')), unnest(_further(control, 'control_gap')),
    unnest(_further(nats, 'loss')), entropy, in_blocks, warning, subset
FROM estimates ORDER BY run, subset, band;
