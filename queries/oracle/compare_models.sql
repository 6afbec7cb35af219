-- Question: Which of two models predicts the same text better, and is it less diverse?
-- Grain: pair of runs and metric
-- Reading: diff is b − a, paired over the text that both scored. Runs with different tokenizers or
--   prompts get only bits_per_byte, where a token across the edge of the shared text counts by
--   its share of bytes. tokens counts run_a's. A document with a gap in its rows is left out.
--   by, cluster and where go by run_a's documents and tokens.
-- Formula: Each mean is over the shared text, and diff is the mean of the paired differences.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs on the same text
-- Imported: yes
-- Table: run_a, run_b, subset, metric, tokens, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
-- Section: 10.1 Better models
CREATE MACRO compare_models(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH shared AS (SELECT *, _picks_tokens("by", "where", of_words) AS by_token FROM _shared_text(runs)),
refused AS (
    SELECT DISTINCT run_a, run_b, 'Runs with different tokens can be split or picked only by their documents.' AS warning
    FROM shared WHERE by_token AND NOT aligned
),
sides AS (
    SELECT *, unnest([run_a, run_b]) AS run, unnest([true, false]) AS is_a FROM shared ANTI JOIN refused USING (run_a, run_b)
),
weighed AS NOT MATERIALIZED (
    SELECT *, if(aligned, pos, byte_start // 4) AS place, CASE
        WHEN aligned THEN (pos BETWEEN first_pos AND last_pos)::DOUBLE
        WHEN byte_end = byte_start THEN (byte_start BETWEEN low AND high)::DOUBLE
        ELSE (least(byte_end, high) - greatest(byte_start, low)) / (byte_end - byte_start)
    END AS weight
    FROM (FROM _tokens WHERE _selected(run, runs)) JOIN sides USING (run, doc)
),
-- Both runs' sums, at run_a's positions.
pieces AS (
    SELECT any_value(run_a) AS run, any_value(run_b) AS _partner, doc, min(if(aligned, t.pos, opening_pos)) AS pos,
        min(place) AS _place, any_value(aligned) AS aligned, is_a, count(*) AS n, sum(weight * (byte_end - byte_start)) AS bytes,
        -sum(weight * gold_logprob) AS loss, sum(entropy) AS entropy, count_if(token_id = top1_id) AS hits,
        sum(simpson) AS expected, sum(gold_prob) AS gold, max(context) AS longest
    FROM weighed t WHERE weight > 0 AND gold_logprob IS NOT NULL
    GROUP BY pair, doc, is_a, _piece(place, by_token)
),
reaches AS (
    SELECT run AS run_a, _partner AS run_b, max(longest) FILTER (is_a) AS longest_a, max(longest) FILTER (NOT is_a) AS longest_b
    FROM pieces GROUP BY ALL
),
totals AS (
    SELECT stratum, cluster_id, aligned, is_a, sum(n) AS n, sum(bytes) AS bytes,
        unnest(['bits_per_byte', 'loss', 'entropy', 'accuracy', 'expected_prob', 'gold_prob']) AS metric,
        unnest([sum(loss) / ln(2), sum(loss), sum(entropy), sum(hits), sum(expected), sum(gold)]) AS total
    FROM sliced('pieces', runs, "by", cluster, tests_model := false, "where" := "where")
    GROUP BY stratum, cluster_id, aligned, is_a
),
clusters AS (
    SELECT stratum, metric, sum(if(is_a, n, 0)) AS n, sum(if(is_a, if(metric = 'bits_per_byte', bytes, n), 0)) AS size,
        first(total) FILTER (is_a) AS own, first(total) FILTER (NOT is_a) AS other,
        if(bool_or(is_a), own, 0) AS a, if(bool_and(is_a), 0, other) AS b
    FROM totals WHERE aligned OR metric = 'bits_per_byte' GROUP BY stratum, metric, cluster_id
),
estimates AS (
    SELECT stratum, metric, sum(n)::BIGINT AS tokens, sum(a) / nullif(sum(size), 0) AS mean_a, sum(b) / nullif(sum(size), 0) AS mean_b,
        _within(_ratio(b - a, size), -_difference_range(metric), _difference_range(metric)) AS paired
    FROM clusters GROUP BY stratum, metric
),
results AS (
    SELECT run_a, run_b, metric, tokens, mean_a, mean_b, paired.value AS diff, paired.se, paired.ci_low, paired.ci_high,
        stratum.in_blocks, _warnings(doubt, stratum.warning) AS warning, stratum.subset
    FROM estimates JOIN _differences('reaches') ON run_a = stratum.run AND run_b = stratum.partner
    UNION ALL BY NAME SELECT *, 'bits_per_byte' AS metric, 0::BIGINT AS tokens FROM refused
    WHERE _require(EXISTS (FROM sides), warning || ' Choose runs with equal ones.')
)
FROM results ORDER BY run_a, run_b, _natural(subset), subset, metric;
