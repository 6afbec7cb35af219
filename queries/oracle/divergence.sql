-- Question: How far are the model's whole distributions from its oracle's?
-- Grain: run, oracle and metric
-- Reading: Each row is one measure of the distance, with its mean and percentiles over positions.
--   kl is KL(oracle ‖ model) in nats, which is the usual measure for quantisation, and kl_reverse
--   is KL(model ‖ oracle). tv is the total variation, the share of the probability that would have
--   to move. max_log_ratio is the largest difference in any token's log-probability. top1_agreement
--   is how often both have the same top token. perplexity_ratio is the model's perplexity divided
--   by the oracle's. gold_prob_change is the real token's probability under the model minus that
--   under the oracle, and gold_prob_rms is its root mean square. noise_floor shows what rounding
--   alone does: it is the same mean for the oracle's own weights in another precision, if you have
--   paired such a run.
-- Formula: kl is Σ q ln(q/p), tv is ½ Σ abs(p − q), and max_log_ratio is the largest abs(ln p − ln
--   q). perplexity_ratio is exp of the mean of ln q − ln p at the gold token. floor_run names the
--   run that gives the noise floor.
-- Needs: an oracle (rows in pairs)
-- Parameter percentiles = true: Whether to compute the percentiles, which take most of the time.
-- Positional order: runs, by, cluster, where
-- Output columns: run, oracle_run, metric, tokens, mean ± se, median, p90, p99, in_blocks, warning,
--   min, p0_1, p1, p5, p10, p25, p75, p95, p99_9, max, subset, noise_floor, floor_run
-- Row keys: metric
-- Subtracted too: min, p0_1, p1, p5, p10, p25, median, p75, p90, p95, p99, p99_9, max, noise_floor
-- Table: run, oracle_run, subset, metric, mean, ci_low, ci_high, noise_floor, p1, median, p99,
--   p99_9, max
-- Chart: y=mean facet=metric y_label={metric} null=noise_floor null_label="noise floor"
-- Section: 10.2 Better models
WITH known AS NOT MATERIALIZED (
    SELECT *, exp(gold_logprob) - exp(oracle_gold_logprob) AS change
    FROM sliced('pairs', tests_model := false) WHERE kl IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, unnest([
        {metric: 'kl', total: sum(kl), min: min(kl), max: max(kl)},
        {metric: 'kl_reverse', total: sum(kl_reverse), min: min(kl_reverse), max: max(kl_reverse)},
        {metric: 'tv', total: sum(tv), min: min(tv), max: max(tv)},
        {metric: 'max_log_ratio', total: sum(max_log_ratio),
            min: min(max_log_ratio), max: max(max_log_ratio)},
        {metric: 'top1_agreement', total: count_if(top1_agrees), min: NULL, max: NULL},
        {metric: 'perplexity_ratio', total: sum(oracle_gold_logprob - gold_logprob),
            min: NULL, max: NULL},
        {metric: 'gold_prob_change', total: sum(change), min: min(change), max: max(change)},
        {metric: 'gold_prob_rms', total: sum(change * change), min: NULL, max: NULL}
    ], recursive := true)
    FROM known GROUP BY stratum, cluster_id
),
metrics(number, metric, low, high, link) AS (VALUES
    (1, 'kl', 0, 'inf'::DOUBLE, 'none'),
    (2, 'kl_reverse', 0, 'inf', 'none'),
    (3, 'tv', 0, 1, 'none'),
    (4, 'max_log_ratio', 0, 'inf', 'none'),
    (5, 'top1_agreement', 0, 1, 'none'),
    (6, 'perplexity_ratio', '-inf'::DOUBLE, 'inf', 'exp'),
    (7, 'gold_prob_change', -1, 1, 'none'),
    (8, 'gold_prob_rms', 0, 1, 'sqrt')
),
means AS (
    SELECT stratum, metric, number, sum(n)::BIGINT AS tokens, min(min) AS min, max(max) AS max,
        struct_update(estimate(total, n, low, high), link := link) AS mean
    FROM clusters JOIN metrics USING (metric) GROUP BY stratum, metric, number, low, high, link
),
ranks AS (
    SELECT stratum, percentiles(kl) AS kl, percentiles(kl_reverse) AS kl_reverse,
        percentiles(tv) AS tv, percentiles(max_log_ratio) AS max_log_ratio,
        percentiles(change) AS gold_prob_change
    FROM known WHERE $percentiles AND is_ranked(stratum, doc, pos) GROUP BY stratum
),
floors AS (
    SELECT stratum AS its, metric, run AS floor_run, with_interval(mean).value AS noise_floor
    FROM means JOIN main.runs ON run = stratum.run
    WHERE list_contains(noise_floor_of, stratum.partner) AND stratum.copy_for IS NULL
    QUALIFY row_number() OVER (
        PARTITION BY stratum.partner, stratum.subset, metric ORDER BY dtype, means.tokens DESC, run
    ) = 1
)
SELECT means.*, floor_run, noise_floor, if($percentiles, rank_warning(stratum), NULL) AS warning,
    unnest(CASE means.metric
        WHEN 'kl' THEN kl WHEN 'kl_reverse' THEN kl_reverse WHEN 'tv' THEN tv
        WHEN 'max_log_ratio' THEN max_log_ratio WHEN 'gold_prob_change' THEN gold_prob_change
    END)
FROM means LEFT JOIN ranks USING (stratum)
LEFT JOIN floors f ON its.partner = stratum.partner AND f.metric = means.metric
    AND its.subset IS NOT DISTINCT FROM stratum.subset
ORDER BY stratum, number
