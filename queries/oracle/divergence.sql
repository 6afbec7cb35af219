-- Question: How far is the model from its oracle?
-- Grain: run, oracle and metric
-- Reading: kl is KL(q ‖ p) and kl_reverse is KL(p ‖ q), in nats, for the model p and the oracle q.
--   max_log_ratio is the largest abs(ln p − ln q) at a position: smoothing that is bounded in log
--   space keeps it small. perplexity_ratio is the model's perplexity over the oracle's.
--   gold_prob_change is p − q of the real token, and gold_prob_rms its root mean square. With the
--   unquantised model as the oracle, these are the figures of llama.cpp's KL mode.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, metric, mean, ci_low, ci_high, p1, median, p99, p99_9, max
-- Chart: y=mean facet=metric
-- Section: 10.2 Better models
CREATE MACRO divergence(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    SELECT *, exp(gold_logprob) - exp(oracle_gold_logprob) AS change
    FROM sliced('pairs', runs, "by", cluster, false) WHERE kl IS NOT NULL
),
clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        any_value(output_rows) AS output_rows, unnest(range(1, 9)) AS k,
        unnest([sum(kl), sum(kl_reverse), sum(tv), sum(max_log_ratio), count_if(top1_agrees),
            sum(oracle_gold_logprob - gold_logprob), sum(change), sum(change * change)]) AS total,
        unnest([min(kl), min(kl_reverse), min(tv), min(max_log_ratio), NULL, NULL, min(change)]) AS lowest,
        unnest([max(kl), max(kl_reverse), max(tv), max(max_log_ratio), NULL, NULL, max(change)]) AS highest
    FROM known GROUP BY run, oracle_run, _cell
),
means AS (
    SELECT run, oracle_run, subset, in_blocks, _warnings(warning, _percentile_warning(output_rows)) AS warning, k,
        sum(n)::BIGINT AS tokens, _ratio(total, n) AS plain, min(lowest) AS lowest, max(highest) AS highest
    FROM clusters GROUP BY ALL
),
estimates AS (
    SELECT *, CASE k WHEN 6 THEN _exp(plain) WHEN 8 THEN _root(plain)
        ELSE {value: plain.value, se: plain.se, ci_low: plain.ci_low, ci_high: plain.ci_high} END AS average
    FROM means
),
percentiles AS (
    SELECT run, oracle_run, subset AS its_subset, [
        _percentiles(kl), _percentiles(kl_reverse), _percentiles(tv), _percentiles(max_log_ratio), NULL, NULL,
        _percentiles(change)
    ]::DOUBLE[][] AS ranked
    FROM known WHERE _in_percentiles(doc, pos, output_rows) GROUP BY ALL
)
SELECT e.run, e.oracle_run, [
        'kl', 'kl_reverse', 'tv', 'max_log_ratio', 'top1_agreement', 'perplexity_ratio', 'gold_prob_change',
        'gold_prob_rms'
    ][k] AS metric,
    tokens, unnest(_main(average, 'mean')), ranked[k][6] AS median, ranked[k][8] AS p90, ranked[k][10] AS p99,
    in_blocks, _warnings(doubt, warning) AS warning, lowest AS min, ranked[k][1] AS p0_1, ranked[k][2] AS p1,
    ranked[k][3] AS p5, ranked[k][4] AS p10, ranked[k][5] AS p25, ranked[k][7] AS p75, ranked[k][9] AS p95,
    ranked[k][11] AS p99_9, highest AS max, subset
FROM estimates e JOIN _oracles(runs) USING (run, oracle_run)
LEFT JOIN percentiles p ON p.run = e.run AND p.oracle_run = e.oracle_run AND subset IS NOT DISTINCT FROM its_subset
ORDER BY e.run, e.oracle_run, subset, k;
