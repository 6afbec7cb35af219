-- Question: Which of two models predicts the same text better, and is it less diverse?
-- Grain: pair of runs and metric
-- Reading: diff is b − a, paired over the text that both scored. Runs with different tokenizers or
--   prompts get only bits_per_byte, where a token across the edge of the shared text counts by
--   its share of bytes. tokens counts run_a's. A document with a gap in its rows is left out.
-- Needs: two runs on the same text
-- Table: run_a, run_b, metric, tokens, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
-- Section: 10.1 Better models
CREATE MACRO compare_models(runs := NULL) AS TABLE
WITH sides AS (
    SELECT *, unnest([run_a, run_b]) AS run, unnest([true, false]) AS is_a FROM _shared_text(runs)
),
weighed AS (
    SELECT *, CASE
        WHEN aligned THEN (pos BETWEEN first_pos AND last_pos)::DOUBLE
        WHEN byte_end = byte_start THEN (byte_start BETWEEN low AND high)::DOUBLE
        ELSE (least(byte_end, high) - greatest(byte_start, low)) / (byte_end - byte_start)
    END AS weight
    FROM (FROM _tokens WHERE _selected(run, runs)) JOIN sides USING (run, doc)
),
totals AS (
    SELECT pair, is_a, count(*) AS n, sum(weight * (byte_end - byte_start)) AS bytes,
        CASE WHEN NOT few THEN _document_cluster(doc)
            ELSE _block_cluster(doc, CASE WHEN aligned THEN pos ELSE byte_start // 4 END) END AS part,
        unnest(['bits_per_byte', 'loss', 'entropy', 'accuracy', 'expected_prob', 'gold_prob']) AS metric,
        unnest([
            -sum(weight * gold_logprob) / ln(2), -sum(gold_logprob), sum(entropy),
            count_if(token_id = top1_id), sum(simpson), sum(gold_prob)
        ]) AS total
    FROM weighed WHERE weight > 0 GROUP BY pair, is_a, part
),
clusters AS (
    SELECT pair, metric, sum(is_a::INTEGER * n) AS n,
        sum(is_a::INTEGER * CASE metric WHEN 'bits_per_byte' THEN bytes ELSE n END) AS size,
        coalesce(sum(total) FILTER (is_a), 0) AS a, coalesce(sum(total) FILTER (NOT is_a), 0) AS b
    FROM totals GROUP BY pair, metric, part
),
estimates AS (
    SELECT pair, metric, sum(n)::BIGINT AS tokens, sum(a) / sum(size) AS mean_a,
        sum(b) / sum(size) AS mean_b, _ratio(b - a, size) AS paired
    FROM clusters GROUP BY pair, metric
)
SELECT run_a, run_b, metric, tokens, mean_a, mean_b, unnest(_main(paired, 'diff')),
    few AS in_blocks, warning
FROM estimates
JOIN (SELECT DISTINCT pair, run_a, run_b, aligned, few FROM sides) USING (pair)
JOIN _differences() USING (run_a, run_b)
WHERE aligned OR metric = 'bits_per_byte'
ORDER BY run_a, run_b, metric;
