-- Question: On the whole, is the model too sure of itself or too flat?
-- Grain: run and metric
-- Reading: If the model is right, real tokens get the same probability on average as tokens that
--   the model draws itself. The row simpson tests this on probabilities, and the row entropy tests
--   it on log-probabilities. control_gap repeats the test on the model's own draws, so it shows
--   what chance alone gives. A negative gap shows that the model is not simply a flattened copy of
--   the truth, but says little about its unlikely tokens. For those, use tail_calibration.
-- Formula: gap is the mean of g − Σp² for simpson, and the mean of ln g + H for entropy. se_token
--   is the standard error that one would get by treating all tokens as independent.
-- Note: gap is what real tokens get minus what the model expects. Above 0 the model is too flat,
--   and below 0 it is too sure. simpson weighs the likely tokens and entropy the unlikely ones. So
--   the two can differ in sign: a model can be too sure of its top token, and still give too much
--   to its tail.
-- Output columns: run, subset, metric, tokens, gap ± se, se_token, control_gap ±, verdict,
--   in_blocks, warning
-- Row keys: metric
-- Table: run, subset, metric, tokens, gap, ci_low, ci_high, control_gap, verdict
-- Chart: y=gap y_label="gap (above 0: too flat)" control=control_gap null=0 facet=metric
-- Section: 1.2 The test
WITH clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, unnest([
        {
            metric: 'simpson', most: 1, gold: sum(gold_prob - simpson),
            squares: sum((gold_prob - simpson) ^ 2), sampled: sum(sample_prob - simpson)
        }, {
            metric: 'entropy', most: 'inf'::DOUBLE, gold: sum(gold_logprob + entropy),
            squares: sum((gold_logprob + entropy) ^ 2), sampled: sum(sample_logprob + entropy)
        }
    ], recursive := true)
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL
    GROUP BY stratum, cluster_id
),
gaps AS (
    SELECT stratum, metric, sum(n)::BIGINT AS tokens, estimate(gold, n, -most, most) AS gap,
        estimate(sampled, n, -most, most) AS control_gap,
        greatest(sum(squares) - sum(gold) ^ 2 / tokens, 0) / nullif(tokens - 1, 0) AS variance,
        CASE WHEN isfinite(sum(squares)) AND $baseline IS NULL
            THEN sqrt(variance / tokens) END AS se_token
    FROM clusters GROUP BY stratum, metric, most
)
SELECT *, CASE direction(gap, margin := 0)
    WHEN 1 THEN 'heavier-tailed than the text'
    WHEN -1 THEN 'overconfident on average'
    ELSE if(with_interval(gap).se IS NULL, 'no interval', 'no detectable gap')
END AS verdict
FROM gaps ORDER BY stratum, metric DESC
