-- Question: How do the gap and the loss change with the length of the context?
-- Grain: run and band of context lengths
-- Reading: gap is the mean of g − Σp² for contexts from context_low to context_high tokens. With
--   the default stride, short contexts come both from the start of a document and of a window.
-- Table: run, context_low, context_high, tokens, loss, entropy, gap, ci_low, ci_high, control_gap
-- Chart: y=gap y_label="gold − expected probability" control=control_gap null=0
--   x="sqrt(context_low * context_high)" x_label="context length" x_scale=log
-- Chart: y=loss y_label="loss (nats)" x="sqrt(context_low * context_high)" x_label="context length"
--   x_scale=log
-- Section: 9.3 Overconfidence
CREATE MACRO by_context(runs := NULL) AS TABLE
WITH clusters AS (
    SELECT run, ceil(log2(context))::INTEGER AS band, any_value(in_blocks) AS in_blocks,
        count(*) AS n, -sum(gold_logprob) AS loss, sum(entropy) AS entropy,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM _tokens WHERE _selected(run, runs) GROUP BY run, band, cluster
),
means AS (
    SELECT run, band, in_blocks, sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS entropy,
        _ratio(gold, n) AS seen, _ratio(sampled, n) AS drawn, _ratio(loss, n) AS lost
    FROM clusters GROUP BY run, band, in_blocks
),
estimates AS (
    SELECT *, _if_enough(seen, tokens) AS gold, _if_enough(drawn, tokens) AS control,
        _if_enough(lost, tokens) AS nats
    FROM means
)
SELECT run, (1 << band) // 2 + 1 AS context_low, 1 << band AS context_high, tokens,
    unnest(_main(gold, 'gap')), unnest(_further(control, 'control_gap')),
    unnest(_further(nats, 'loss')), entropy, in_blocks
FROM estimates ORDER BY run, band;
