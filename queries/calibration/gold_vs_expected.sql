-- Question: Does the gold token get the probability that the model expects a token to get?
-- Grain: run and metric
-- Reading: gap is the mean of g − Σp² (simpson) or of ln g + H (entropy). It is 0 if the text is
--   drawn from the model, and positive if the model is heavier-tailed than the text. A negative
--   gap rules out pure smoothing but says little of the tail. control_gap puts the sampled token
--   in the gold's place. se_token ignores that a document's tokens are correlated.
-- Formula: gap is the mean of g − Σp² for simpson, and of ln g + H for entropy.
-- Note: gap is what real tokens get less what the model expects: above 0 it is too flat, and below 0 too sure.
--   simpson weighs the likely tokens and entropy the unlikely ones. So the two can differ in sign: a
--   model can be too sure of its top token, and still give too much to its tail.
-- Table: run, subset, metric, tokens, gap, ci_low, ci_high, control_gap, verdict
-- Chart: y=gap y_label="gap (above 0: heavier-tailed)" control=control_gap null=0 facet=metric
-- Section: 1.2 The test
CREATE MACRO gold_vs_expected(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, count(*) AS n, unnest(['simpson', 'entropy']) AS metric, unnest([1, 'inf'::DOUBLE]) AS reach,
        unnest([sum(gold_prob - simpson), sum(gold_logprob + entropy)]) AS total,
        unnest([sum((gold_prob - simpson) ^ 2), sum((gold_logprob + entropy) ^ 2)]) AS squares,
        unnest([sum(sample_prob - simpson), sum(sample_logprob + entropy)]) AS control_total
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, metric, sum(n)::BIGINT AS tokens,
        _within(_ratio(total, n), -reach, reach) AS gold, _within(_ratio(control_total, n), -reach, reach) AS control,
        CASE WHEN isfinite(sum(squares)) THEN
            sqrt(greatest(sum(squares) - sum(total) ^ 2 / sum(n), 0) / sum(n) / nullif(sum(n) - 1, 0))
        END AS se_token
    FROM clusters GROUP BY stratum, metric, reach
)
SELECT stratum.run, stratum.subset, metric, tokens, gold.value AS gap, gold.se, gold.ci_low, gold.ci_high, se_token,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    _if_testable(stratum, _verdict(
        gold, 'heavier-tailed than the text', 'overconfident on average', if(gold.se IS NULL, 'no interval', 'no detectable gap')
    )) AS verdict, stratum.in_blocks, stratum.warning
FROM estimates ORDER BY stratum, metric DESC;
