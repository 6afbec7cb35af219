-- Question: How far is the model from its oracle?
-- Grain: run, oracle and metric
-- Reading: kl is KL(q ‖ p) and kl_reverse is KL(p ‖ q), in nats, for the model p and the oracle q.
--   max_log_ratio is the largest abs(ln p − ln q) at a position: smoothing that is bounded in log
--   space keeps it small. perplexity_ratio is the model's perplexity over the oracle's.
--   gold_prob_change is p − q of the real token, and gold_prob_rms its root mean square. noise_floor is
--   the same mean for floor_run, which is the oracle's own weights in another precision, if that is paired too.
-- Formula: kl is Σ q ln(q/p), tv is ½ Σ abs(p − q), and perplexity_ratio is exp of the mean of ln q
--   − ln p at the gold token.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, metric, mean, ci_low, ci_high, noise_floor, p1, median, p99, p99_9, max
-- Chart: y=mean facet=metric y_label={metric} null=noise_floor null_label="noise floor"
-- Section: 10.2 Better models
CREATE MACRO divergence(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (FROM _divergent_rows(runs, "by", cluster, "where")),
percentiles AS (
    SELECT stratum, unnest(['kl', 'kl_reverse', 'tv', 'max_log_ratio', 'gold_prob_change']) AS name, unnest([
        _percentiles(kl), _percentiles(kl_reverse), _percentiles(tv), _percentiles(max_log_ratio), _percentiles(change)
    ]::DOUBLE[][]) AS ranked
    FROM known WHERE _in_percentiles(doc, pos, output_rows) GROUP BY stratum
),
means AS (FROM _divergence_metrics('known')),
estimates AS (FROM _with_floors('means') LEFT JOIN percentiles USING (stratum, name))
SELECT stratum.run, stratum.partner AS oracle_run, name AS metric, tokens, bounds.value AS mean, bounds.se, bounds.ci_low, bounds.ci_high,
    ranked[6] AS median, ranked[8] AS p90, ranked[10] AS p99,
    stratum.in_blocks, _warnings(warning, _percentile_warning(output_rows)) AS warning,
    lowest AS min, ranked[1] AS p0_1, ranked[2] AS p1, ranked[3] AS p5, ranked[4] AS p10, ranked[5] AS p25,
    ranked[7] AS p75, ranked[9] AS p95, ranked[11] AS p99_9, highest AS max, stratum.subset, noise_floor, floor_run
FROM _with_doubts('estimates', runs) ORDER BY stratum, list_position(_divergence_names(), name);
