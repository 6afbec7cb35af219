-- Question: Does the gold token get the probability that the model expects a token to get?
-- Grain: run and metric, or run, subset and metric
-- Reading: gap is the mean of g − Σp² (simpson) or of ln g + H (entropy). It is 0 if the text is
--   drawn from the model, and positive if the model is heavier-tailed than the text. A negative
--   gap rules out pure smoothing but says little of the tail. control_gap puts the sampled token
--   in the gold's place. se_token ignores that a document's tokens are correlated.
-- Parameter by: Split by a metadata field, such as meta.pile_set_name.
-- Table: run, subset, metric, tokens, gap, ci_low, ci_high, control_gap, verdict
-- Chart: y=gap y_label="gap (above 0: heavier-tailed)" control=control_gap null=0 facet=metric
-- Section: 1.2 The test
CREATE MACRO gold_vs_expected(runs := NULL, "by" := NULL) AS TABLE
WITH clusters AS (
    SELECT run, subset, any_value(in_blocks) AS in_blocks, count(*) AS n,
        unnest(['simpson', 'entropy']) AS metric,
        unnest([sum(gold_prob - simpson), sum(gold_logprob + entropy)]) AS total,
        unnest([sum((gold_prob - simpson) ^ 2), sum((gold_logprob + entropy) ^ 2)]) AS squares,
        unnest([sum(sample_prob - simpson), sum(sample_logprob + entropy)]) AS control_total
    FROM _subsets(runs, "by") GROUP BY run, subset, cluster
),
estimates AS (
    SELECT run, subset, metric, in_blocks, sum(n)::BIGINT AS tokens,
        _ratio(total, n) AS gold, _ratio(control_total, n) AS control,
        sqrt(greatest(sum(squares) - sum(total) ^ 2 / sum(n), 0) / sum(n) / nullif(sum(n) - 1, 0))
            AS se_token
    FROM clusters GROUP BY run, subset, metric, in_blocks
)
SELECT run, subset, metric, tokens, unnest(_main(gold, 'gap')), se_token,
    unnest(_further(control, 'control_gap')), _verdict(
        gold, 'heavier-tailed than the text', 'overconfident on average',
        CASE WHEN gold.se IS NULL THEN 'no interval' ELSE 'no detectable gap' END
    ) AS verdict,
    in_blocks
FROM estimates ORDER BY run, subset, metric DESC;
