-- Question: How do the gap and the loss change with the length of the context?
-- Grain: run and band of context lengths
-- Reading: gap is the mean of g − Σp² for contexts from context_low to context_high tokens. With
--   the default stride, short contexts come both from the start of a document and of a window.
-- Table: run, context_low, context_high, tokens, loss, entropy, gap, ci_low, ci_high, control_gap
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
    gold.value AS gap, gold.se, gold.ci_low, gold.ci_high,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    nats.value AS loss, nats.se AS loss_se,
    nats.ci_low AS loss_ci_low, nats.ci_high AS loss_ci_high,
    entropy, in_blocks
FROM estimates ORDER BY run, band;
