-- Question: Does the gold token get the probability that the model expects a token to get?
-- Grain: run and metric
-- Reading: gap is the mean of g − Σp² (simpson) or of ln g + H (entropy). It is 0 if the text is
--   drawn from the model, and positive if the model is heavier-tailed than the text. A negative
--   gap rules out pure smoothing but says little of the tail. control_gap puts the sampled token
--   in the gold's place. se_token ignores that a document's tokens are correlated.
-- Note: gap is what real tokens get less what the model expects: above 0 it is too flat, and below 0 too sure.
--   simpson weighs the likely tokens and entropy the unlikely ones. So the two can differ in sign: a
--   model can be too sure of its top token, and still give too much to its tail.
-- Table: run, subset, metric, tokens, gap, ci_low, ci_high, control_gap, verdict
-- Chart: y=gap y_label="gap (above 0: heavier-tailed)" control=control_gap null=0 facet=metric
-- Section: 1.2 The test
CREATE MACRO gold_vs_expected(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest(['simpson', 'entropy']) AS metric,
        unnest([sum(gold_prob - simpson), sum(gold_logprob + entropy)]) AS total,
        unnest([sum((gold_prob - simpson) ^ 2), sum((gold_logprob + entropy) ^ 2)]) AS squares,
        unnest([sum(sample_prob - simpson), sum(sample_logprob + entropy)]) AS control_total
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, metric, sum(n)::BIGINT AS tokens,
        _ratio(total, n) AS gold, _ratio(control_total, n) AS control,
        sqrt(greatest(sum(squares) - sum(total) ^ 2 / sum(n), 0) / sum(n) / nullif(sum(n) - 1, 0))
            AS se_token
    FROM clusters GROUP BY ALL
)
SELECT run, subset, metric, tokens, unnest(_main(gold, 'gap')), se_token,
    unnest(_further(control, 'control_gap')), _if_testable(warning, _verdict(
        gold, 'heavier-tailed than the text', 'overconfident on average',
        CASE WHEN gold.se IS NULL THEN 'no interval' ELSE 'no detectable gap' END
    )) AS verdict, in_blocks, warning
FROM estimates ORDER BY run, subset, metric DESC;
