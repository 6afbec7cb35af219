-- Question: Is the gold's surprisal spread the way that the model expects?
-- Grain: run and moment
-- Reading: variance and kurtosis are taken about each position's entropy and pooled over
--   positions. gap is expected − observed, so a positive one means that the model foresees more
--   of that moment than the text shows. Kurtosis is not monotone in smoothing, and rests on tokens
--   so rare that no interval for it holds. See how far control_gap strays instead.
-- Formula: With d = ln g + H, the observed moments are the means of −ln g and of d², and the mean
--   of d⁴ over that of d² squared. The expected ones take the token from p.
-- Note: gap is expected − observed.
-- Table: run, subset, moment, tokens, expected, observed, gap, ci_low, ci_high, control_gap
-- Chart: y=gap y_label="expected − observed" control=control_gap null=0 facet=moment
-- Section: 4 Kurtosis
CREATE MACRO kurtosis(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH deviations AS NOT MATERIALIZED (
    SELECT *, (gold_logprob + entropy) ^ 2 AS gold_square, (sample_logprob + entropy) ^ 2 AS sample_square
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL AND entropy IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n,
        sum(entropy) AS own1, sum(varentropy) AS own2, sum(coalesce(surprisal_kurtosis, 0) * varentropy ^ 2) AS own4,
        -sum(gold_logprob) AS gold1, sum(gold_square) AS gold2, sum(gold_square * gold_square) AS gold4,
        -sum(sample_logprob) AS sample1, sum(sample_square) AS sample2, sum(sample_square * sample_square) AS sample4
    FROM deviations GROUP BY stratum, cluster_id
),
moments AS (
    SELECT stratum, left_out, n, unnest([1, 2, 3]) AS k, unnest([own1 / n, own2 / n, own4 * n / own2 ^ 2]) AS own,
        unnest([gold1 / n, gold2 / n, gold4 * n / gold2 ^ 2]) AS gold,
        unnest([sample1 / n, sample2 / n, sample4 * n / sample2 ^ 2]) AS sampled
    FROM _leaving_out('clusters', 'stratum')
),
estimates AS (
    SELECT stratum, k, _overall(n, left_out)::BIGINT AS tokens,
        nullif(_overall(own, left_out), 'nan'::DOUBLE) AS expected, nullif(_overall(gold, left_out), 'nan'::DOUBLE) AS observed,
        _if(k < 3, _unbounded(_jackknife(own - gold, left_out))) AS seen,
        _if(k < 3, _unbounded(_jackknife(own - sampled, left_out))) AS control
    FROM moments GROUP BY stratum, k
)
SELECT stratum.run, ['mean', 'variance', 'kurtosis'][k] AS moment, tokens, expected, observed,
    seen.value AS gap, seen.se, seen.ci_low, seen.ci_high,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, k;
