-- Question: Is the gold's surprisal spread the way that the model expects?
-- Grain: run and moment
-- Reading: variance and kurtosis are taken about each position's entropy and pooled over
--   positions. gap is expected − observed, so a positive one means that the model foresees more
--   of that moment than the text shows. Kurtosis is not monotone in smoothing, and rests on rare
--   tokens: see how far control_gap strays before trusting its interval.
-- Note: gap is expected − observed.
-- Table: run, subset, moment, tokens, expected, observed, gap, ci_low, ci_high, control_gap
-- Chart: y=gap y_label="expected − observed" control=control_gap null=0 facet=moment
-- Section: 4 Kurtosis
CREATE MACRO kurtosis(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest(['mean', 'variance', 'kurtosis']) AS moment, unnest([1, 2, 2]) AS k,
        [sum(entropy), sum(varentropy), sum(coalesce(surprisal_kurtosis, 0) * varentropy ^ 2)] AS own,
        [-sum(gold_logprob), sum(gold_square), sum(gold_square * gold_square)] AS gold,
        [-sum(sample_logprob), sum(sample_square), sum(sample_square * sample_square)] AS sampled
    FROM (
        SELECT *, (gold_logprob + entropy) ^ 2 AS gold_square,
            (sample_logprob + entropy) ^ 2 AS sample_square
        FROM sliced('tokens', runs, "by", cluster)
        WHERE gold_logprob IS NOT NULL AND entropy IS NOT NULL
    )
    GROUP BY run, _cell
),
sources AS (
    SELECT run, subset, in_blocks, warning, moment, n, row_number() OVER () AS cluster_id,
        unnest([1, 2, 3]) AS source,
        unnest([own[k], gold[k], sampled[k]]) AS a, unnest([own[3], gold[3], sampled[3]]) AS b
    FROM clusters
),
moments AS (
    SELECT run, subset, in_blocks, warning, moment, cluster_id, any_value(n) AS n,
        list(whole ORDER BY source) AS whole, list(rest ORDER BY source) AS rest
    FROM (
        SELECT *, moment = 'kurtosis' AS squared,
            _moment(squared, sum(a) OVER w, sum(b) OVER w, sum(n) OVER w) AS whole,
            _moment(squared, sum(a) OVER w - a, sum(b) OVER w - b, sum(n) OVER w - n) AS rest
        FROM sources WINDOW w AS (PARTITION BY run, subset, moment, source)
    )
    GROUP BY run, subset, in_blocks, warning, moment, cluster_id
),
estimates AS (
    SELECT run, subset, in_blocks, warning, moment, sum(n)::BIGINT AS tokens,
        any_value(whole[1]) AS expected, any_value(whole[2]) AS observed,
        _jackknife(any_value(whole[1] - whole[2]), list(rest[1] - rest[2])) AS gold,
        _jackknife(any_value(whole[1] - whole[3]), list(rest[1] - rest[3])) AS control
    FROM moments GROUP BY ALL
)
SELECT run, moment, tokens, expected, observed, unnest(_main(gold, 'gap')),
    unnest(_further(control, 'control_gap')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, list_position(['mean', 'variance', 'kurtosis'], moment);
