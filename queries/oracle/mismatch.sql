-- Question: How far apart are two engines' log-probabilities for the same tokens?
-- Grain: pair of runs on the same tokens
-- Reading: run_a is the one that drew the tokens, if one was imported or generated. diff is the mean of
--   ln g for run_b less that for run_a, and the percentiles are those of that difference. k3 estimates
--   KL(run_a ‖ run_b), but only if run_a drew the tokens, at temperature 1 with no truncation. A ratio is
--   the importance weight exp(difference), of one token or, multiplied up, of a document. ess is the
--   share of the tokens or documents that is left in effect after weighting by it.
-- Formula: k3 is the mean of r − 1 − ln r for the ratio r, and ess is (Σ r)² / (n Σ r²).
-- Needs: two runs on the same tokens
-- Imported: yes
-- Table: run_a, run_b, subset, tokens, diff, p1, p99, max_abs, k3, ci_low, ci_high, ratio_sd
-- Chart: y=k3
-- Section: 10.3 Better models
CREATE MACRO mismatch(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH differences AS NOT MATERIALIZED (
    SELECT run_a AS run, run_b AS _partner, a.doc, a.pos, a.context, b.context AS context_b, a.output_rows,
        if(a.gold_logprob = b.gold_logprob, 0, b.gold_logprob::DOUBLE - a.gold_logprob) AS d
    FROM _same_tokens(runs) s JOIN (FROM _tokens WHERE _selected(run, runs)) a ON a.run = run_a AND a.doc = s.doc
    JOIN (FROM _tokens WHERE _selected(run, runs)) b ON b.run = run_b AND b.doc = a.doc AND b.pos = a.pos AND b.token_id = a.token_id
    WHERE a.gold_logprob IS NOT NULL AND b.gold_logprob IS NOT NULL
),
known AS NOT MATERIALIZED (
    SELECT *, exp(least(d, 150)) AS r FROM sliced('differences', runs, "by", cluster, tests_model := false, "where" := "where")
),
pieces AS (
    SELECT stratum, cluster_id, doc, count(*) AS n, sum(d) AS total, sum(abs(d)) AS size, sum(if(isinf(d), abs(d), r - 1 - d)) AS k,
        sum(r) AS weight, sum(r * r) AS square, max(abs(d)) AS largest, max(context) AS longest_a, max(context_b) AS longest_b
    FROM known GROUP BY stratum, cluster_id, doc
),
clusters AS (SELECT stratum, sum(COLUMNS(['n', 'total', 'size', 'k', 'weight', 'square'])), max(largest) AS largest FROM pieces GROUP BY stratum, cluster_id),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _mean(total, n) AS shift, _positive_mean(size, n) AS gap, _positive_mean(k, n) AS divergence,
        max(largest) AS max_abs, sum(weight) / tokens AS ratio_mean, sqrt(greatest(sum(square) / tokens - ratio_mean ^ 2, 0)) AS ratio_sd,
        sum(weight) ^ 2 / nullif(tokens * sum(square), 0) AS ess
    FROM clusters GROUP BY stratum
),
ranks AS (SELECT stratum, _percentiles(d)::DOUBLE[] AS ranked, any_value(output_rows) AS size FROM known WHERE _in_percentiles(doc, pos, output_rows) GROUP BY stratum),
wholes AS (
    SELECT stratum, sum(total) AS whole, exp(whole - max(whole) OVER (PARTITION BY stratum)) AS weight
    FROM pieces GROUP BY stratum, doc HAVING isfinite(whole)
),
of_documents AS (
    SELECT stratum, count(*) AS documents, stddev_samp(whole) AS document_log_ratio_sd, min(whole) AS document_log_ratio_min,
        max(whole) AS document_log_ratio_max, sum(weight) ^ 2 / (count(*) * sum(weight * weight)) AS document_ess
    FROM wholes GROUP BY stratum
),
reaches AS (SELECT stratum.run AS run_a, stratum.partner AS run_b, max(longest_a) AS longest_a, max(longest_b) AS longest_b FROM pieces GROUP BY ALL)
SELECT run_a, run_b, tokens, divergence.value AS k3, divergence.se, divergence.ci_low, divergence.ci_high,
    shift.value AS diff, shift.se AS diff_se, shift.ci_low AS diff_ci_low, shift.ci_high AS diff_ci_high,
    gap.value AS mean_abs, gap.se AS mean_abs_se, gap.ci_low AS mean_abs_ci_low, gap.ci_high AS mean_abs_ci_high,
    ranked[1] AS p0_1, ranked[2] AS p1, ranked[3] AS p5, ranked[6] AS median, ranked[9] AS p95, ranked[10] AS p99, ranked[11] AS p99_9, max_abs,
    ratio_mean, ratio_sd, ess, of_documents.* EXCLUDE (stratum), stratum.in_blocks,
    _warnings(_warnings(doubt, stratum.warning), _percentile_warning(size)) AS warning, stratum.subset
FROM estimates LEFT JOIN ranks USING (stratum) LEFT JOIN of_documents USING (stratum)
JOIN _differences('reaches') ON run_a = stratum.run AND run_b = stratum.partner ORDER BY run_a, run_b, stratum;
