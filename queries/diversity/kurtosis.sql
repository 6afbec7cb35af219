-- Question: Does surprisal vary from token to token as much as the model expects?
-- Grain: run and moment
-- Reading: A model predicts how surprising the next token will be on average, how much that
--   surprisal will vary, and how often it will be extreme. Those are the mean, the variance and the
--   kurtosis of surprisal. expected is the model's prediction of each, and observed is what the
--   real tokens show. The kurtosis rests on such rare tokens that no interval for it holds, so
--   judge its gap by how far control_gap strays from 0. It is also a poor test of smoothing, which
--   can either raise or lower it.
-- Formula: Let d = ln g + H. The observed mean is that of −ln g, the variance is the mean of d²,
--   and the kurtosis is the mean of d⁴ divided by the squared variance. The expected values are the
--   same with the token drawn from p.
-- Note: gap is expected − observed. Above 0 the model expects more than the text shows, and below 0
--   it expects less.
-- Output columns: run, moment, tokens, expected, observed, gap ± se, control_gap ±, in_blocks,
--   warning, subset
-- Row keys: moment
-- Subtracted too: expected, observed
-- Table: run, subset, moment, tokens, expected, observed, gap, ci_low, ci_high, control_gap
-- Chart: y=gap y_label="expected − observed" control=control_gap null=0 facet=moment
-- Section: 4 Kurtosis
WITH deviations AS NOT MATERIALIZED (
    SELECT *, (gold_logprob + entropy) ^ 2 AS gold_square,
        (sample_logprob + entropy) ^ 2 AS sample_square
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND entropy IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(entropy) AS own1, sum(varentropy) AS own2,
        sum(coalesce(surprisal_kurtosis, 0) * varentropy ^ 2) AS own4,
        -sum(gold_logprob) AS gold1, sum(gold_square) AS gold2,
        sum(gold_square * gold_square) AS gold4,
        -sum(sample_logprob) AS sample1, sum(sample_square) AS sample2,
        sum(sample_square * sample_square) AS sample4
    FROM deviations GROUP BY ALL
),
moments AS (
    SELECT stratum, cluster_id, n, unnest([1, 2, 3]) AS k,
        unnest([own1 / n, own2 / n, own4 * n / own2 ^ 2]) AS own,
        unnest([gold1 / n, gold2 / n, gold4 * n / gold2 ^ 2]) AS gold,
        unnest([sample1 / n, sample2 / n, sample4 * n / sample2 ^ 2]) AS sampled
    FROM leaving_out('clusters')
)
SELECT stratum, ['mean', 'variance', 'kurtosis'][k] AS moment, overall(n)::BIGINT AS tokens,
    nullif(overall(own), 'nan'::DOUBLE) AS expected,
    nullif(overall(gold), 'nan'::DOUBLE) AS observed,
    jackknife(own - gold, enough := k < 3) AS gap,
    jackknife(own - sampled, enough := k < 3) AS control_gap
FROM moments GROUP BY stratum, k ORDER BY stratum, k
