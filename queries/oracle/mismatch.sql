-- Question: How far apart are two engines' log-probabilities for the same tokens?
-- Grain: pair of runs on the same tokens
-- Reading: run_a is the run that drew the tokens, if one of the two was imported or generated. For
--   each token, take run_b's log-probability minus run_a's. diff is the mean of that difference, p1
--   and p99 are its percentiles, and max_abs is its largest size. k3 estimates KL(run_a ‖ run_b),
--   provided that run_a drew the tokens with no truncation. ratio_sd is the spread of the
--   importance weights that a trainer would give the tokens. If run_a drew its tokens at a
--   temperature, both runs are compared at that temperature, for which run_b needs spectra.
-- Formula: A token's ratio r is exp of the difference, and a document's ratio is the product of its
--   tokens' ratios. k3 is the mean of r − 1 − ln r. ess is (Σ r)² / (n Σ r²), the share of the
--   tokens or documents that is left in effect after weighting.
-- Needs: two runs on the same tokens (runs with twins)
-- Imported: yes
-- Output columns: run_a, run_b, tokens, k3 ± se, diff ±, mean_abs ±, p0_1, p1, p5, median, p95,
--   p99, p99_9, max_abs, ratio_mean, ratio_sd, ess, documents, document_log_ratio_sd,
--   document_log_ratio_min, document_log_ratio_max, document_ess, in_blocks, warning, subset,
--   temperature
-- Table: run_a, run_b, subset, temperature, tokens, diff, p1, p99, max_abs, k3, ci_low, ci_high,
--   ratio_sd
-- Chart: y=k3
-- Section: 10.3 Better models
WITH shared AS (FROM shared_documents() WHERE drew_first AND same_reading),
-- Samples of our own have the model's values too, which serve where run_b has no spectra.
links AS (
    SELECT run_a, run_b, list_contains(b.keeps, 'spectrum') AS can_change,
        can_change AND a.sampler <> 'pure' AND a.temperature > 0 IS TRUE AS as_drawn,
        if(as_drawn, a.temperature, a.stored_temperature) AS used,
        used <> b.stored_temperature AS from_spectra, from_spectra AND NOT can_change AS is_lacking,
        CASE
            WHEN is_lacking THEN format(
                '{} has values at temperature {}, and {} has no spectra to give its own there.',
                run_a, used, run_b
            )
            WHEN a.role = 'generated' AND NOT as_drawn AND a.temperature IS DISTINCT FROM 1
            THEN format(
                '{} was drawn with {} and is compared before that, so k3 is not a KL divergence.',
                run_a, a.sampler
            )
        END AS caveat
    FROM (SELECT DISTINCT run_a, run_b FROM shared)
    JOIN main.runs a ON a.run = run_a JOIN main.runs b ON b.run = run_b
),
compared AS (SELECT * RENAME (used AS temperature) FROM links),
drawn AS (
    SELECT run, run_b AS partner_run, doc, pos, sampler_logprob
    FROM compared JOIN stored('steps') ON run = run_a WHERE as_drawn
),
sides AS NOT MATERIALIZED (
    SELECT * REPLACE (coalesce(sampler_logprob, value_a) AS value_a)
    FROM paired_logprobs('shared', 'compared') LEFT JOIN drawn USING (run, partner_run, doc, pos)
    WHERE value_a IS NOT NULL AND value_b IS NOT NULL
),
differences AS MATERIALIZED ( -- the join is slow, and is read four times
    SELECT run, partner_run, doc, pos, context, context_b,
        if(value_a = value_b, 0, value_b - value_a) AS d
    FROM sides
),
known AS NOT MATERIALIZED (
    SELECT *, exp(least(d, 150)) AS r FROM sliced('differences', tests_model := false)
),
pieces AS (
    SELECT stratum, cluster_id, doc, count(*) AS n, sum(d) AS total, sum(abs(d)) AS size,
        sum(if(isinf(d), abs(d), r - 1 - d)) AS k, sum(r) AS weight, sum(r * r) AS square,
        max(abs(d)) AS largest, max(context) AS longest_a, max(context_b) AS longest_b
    FROM known GROUP BY ALL
),
clusters AS (
    SELECT stratum, cluster_id, sum(COLUMNS(['n', 'total', 'size', 'k', 'weight', 'square'])),
        max(largest) AS largest
    FROM pieces GROUP BY stratum, cluster_id
),
of_tokens AS (
    SELECT stratum, stratum.run AS run_a, stratum.partner AS run_b, sum(n)::BIGINT AS size_of_all,
        estimate(k, n, low := 0) AS k3, estimate(total, n) AS diff,
        estimate(size, n, low := 0) AS mean_abs, max(largest) AS max_abs,
        sum(weight) / sum(n) AS ratio_mean,
        sqrt(greatest(sum(square) / sum(n) - ratio_mean ^ 2, 0)) AS ratio_sd,
        sum(weight) ^ 2 / nullif(sum(n) * sum(square), 0) AS ess
    FROM clusters GROUP BY stratum
),
ranks AS (
    SELECT stratum, unnest(percentiles(d))
    FROM known WHERE is_ranked(stratum, doc, pos) GROUP BY stratum
),
wholes AS (
    SELECT stratum, sum(total) AS whole,
        exp(whole - max(whole) OVER (PARTITION BY stratum)) AS weight
    FROM pieces GROUP BY stratum, doc HAVING isfinite(whole)
),
of_documents AS (
    SELECT stratum, count(*) AS documents, stddev_samp(whole) AS document_log_ratio_sd,
        min(whole) AS document_log_ratio_min, max(whole) AS document_log_ratio_max,
        sum(weight) ^ 2 / (count(*) * sum(weight * weight)) AS document_ess
    FROM wholes GROUP BY stratum
),
reaches AS (
    SELECT stratum.run AS run_a, stratum.partner AS run_b, max(longest_a) AS longest_a,
        max(longest_b) AS longest_b
    FROM pieces GROUP BY ALL
)
SELECT * REPLACE (concat_ws(' ', caveat, warning, rank_warning(stratum)) AS warning),
    coalesce(size_of_all, 0) AS tokens
FROM compared LEFT JOIN of_tokens USING (run_a, run_b) LEFT JOIN ranks USING (stratum)
LEFT JOIN of_documents USING (stratum) LEFT JOIN window_warnings('reaches') USING (run_a, run_b)
WHERE size_of_all IS NOT NULL OR is_lacking ORDER BY run_a, run_b, stratum
