-- Question: Which of two models predicts the same text better, and is it less diverse?
-- Grain: pair of runs and metric
-- Reading: diff is b − a, paired over the text that both scored. Runs with different tokenizers or
--   prompts get only bits_per_byte, where a token across the edge of the shared text counts by
--   its share of bytes. tokens counts run_a's. A document with a gap in its rows is left out.
--   by and cluster go by run_a's documents and tokens.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs on the same text
-- Table: run_a, run_b, subset, metric, tokens, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
-- Section: 10.1 Better models
CREATE MACRO compare_models(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH sides AS (
    SELECT *, unnest([run_a, run_b]) AS run, unnest([true, false]) AS is_a FROM _shared_text(runs)
),
weighed AS NOT MATERIALIZED (
    SELECT *, CASE
        WHEN aligned THEN (pos BETWEEN first_pos AND last_pos)::DOUBLE
        WHEN byte_end = byte_start THEN (byte_start BETWEEN low AND high)::DOUBLE
        ELSE (least(byte_end, high) - greatest(byte_start, low)) / (byte_end - byte_start)
    END AS weight
    FROM (FROM _tokens WHERE _selected(run, runs)) JOIN sides USING (run, doc)
),
shared AS NOT MATERIALIZED (
    SELECT * REPLACE (run_a AS run, CASE WHEN aligned THEN pos END AS pos), pair AS _whole,
        CASE WHEN aligned THEN weighed.pos ELSE byte_start // 4 END AS _place
    FROM weighed WHERE weight > 0 AND gold_logprob IS NOT NULL
),
totals AS (
    SELECT pair, unnest(_about(subset, in_blocks, warning)), _cell, is_a, count(*) AS n,
        sum(weight * (byte_end - byte_start)) AS bytes,
        unnest(['bits_per_byte', 'loss', 'entropy', 'accuracy', 'expected_prob', 'gold_prob']) AS metric,
        unnest([
            -sum(weight * gold_logprob) / ln(2), -sum(gold_logprob), sum(entropy),
            count_if(token_id = top1_id), sum(simpson), sum(gold_prob)
        ]) AS total
    FROM _sliced_comparison('shared', runs, "by", cluster)
    GROUP BY pair, _cell, is_a
),
clusters AS (
    SELECT pair, subset, in_blocks, warning, _cell, metric, sum(is_a::INTEGER * n) AS n,
        sum(is_a::INTEGER * CASE metric WHEN 'bits_per_byte' THEN bytes ELSE n END) AS size,
        coalesce(sum(total) FILTER (is_a), 0) AS a, coalesce(sum(total) FILTER (NOT is_a), 0) AS b
    FROM totals GROUP BY ALL
),
estimates AS (
    SELECT pair, subset, in_blocks, warning, metric, sum(n)::BIGINT AS tokens,
        sum(a) / sum(size) AS mean_a, sum(b) / sum(size) AS mean_b, _ratio(b - a, size) AS paired
    FROM clusters GROUP BY ALL
)
SELECT run_a, run_b, metric, tokens, mean_a, mean_b, unnest(_main(paired, 'diff')),
    in_blocks, _warnings(doubt, warning) AS warning, subset
FROM estimates
JOIN (SELECT DISTINCT pair, run_a, run_b, aligned FROM sides) USING (pair)
JOIN _differences(runs) USING (run_a, run_b)
WHERE aligned OR metric = 'bits_per_byte'
ORDER BY run_a, run_b, subset, metric;
