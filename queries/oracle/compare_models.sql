-- Question: Which of two models predicts the same text better?
-- Grain: pair of runs and metric
-- Reading: mean_a and mean_b are each run's mean of a metric, over the text that both runs scored.
--   The difference is paired, so its interval is narrow. A lower loss or bits_per_byte means better
--   predictions, and a lower entropy means less diverse ones. Runs with different tokenizers or
--   prompts are compared only in bits_per_byte. For runs on different texts, use compare_runs.
-- Formula: diff is the mean of the paired differences. In bits_per_byte, a token that crosses the
--   edge of the shared text counts by its share of bytes. A document with missing rows in its
--   middle is left out. The column tokens counts run_a's tokens, and the parameters by, cluster and
--   where also look at run_a.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs on the same text
-- Imported: yes
-- Output columns: run_a, run_b, metric, tokens, mean_a, mean_b, diff ± se, in_blocks, warning,
--   subset
-- Table: run_a, run_b, subset, metric, tokens, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
-- Section: 10.1 Better models
WITH scored AS (
    SELECT run, doc, min(pos) AS first_pos, max(pos) AS last_pos, min(byte_start) AS low,
        max(byte_end) AS high
    FROM stored('tokens') WHERE (SELECT count(*) > 1 FROM chosen_runs())
    GROUP BY run, doc HAVING count(*) = max(pos) - min(pos) + 1
),
texts AS (
    SELECT scored.*, text_id, reading_id, has_words, place
    FROM scored JOIN stored('documents') USING (run, doc) JOIN chosen_runs() USING (run)
),
-- For each pair of runs and each document of the same number and text, the stretch that both have.
shared AS (
    SELECT a.run AS run_a, b.run AS run_b, dense_rank() OVER (ORDER BY a.run, b.run) AS pair, doc,
        splits_tokens(a.has_words) AS by_token, a.first_pos AS opening_pos,
        greatest(a.first_pos, b.first_pos) AS first_pos, least(a.last_pos, b.last_pos) AS last_pos,
        greatest(a.low, b.low) AS low, least(a.high, b.high) AS high,
        bool_and(a.reading_id = b.reading_id) OVER (PARTITION BY a.run, b.run) AS aligned
    FROM texts a JOIN texts b USING (doc, text_id)
    WHERE a.place < b.place AND greatest(a.low, b.low) < least(a.high, b.high)
),
refused AS (
    SELECT DISTINCT run_a, run_b,
        'Runs with different tokens can be split or picked only by their documents.' AS warning
    FROM shared WHERE by_token AND NOT aligned
),
sides AS (
    SELECT *, unnest([run_a, run_b]) AS run, unnest([true, false]) AS is_a
    FROM shared ANTI JOIN refused USING (run_a, run_b)
),
weighed AS NOT MATERIALIZED (
    SELECT *, if(aligned, pos, byte_start // 4) AS place, CASE
        WHEN aligned THEN (pos BETWEEN first_pos AND last_pos)::DOUBLE
        WHEN byte_end = byte_start THEN (byte_start BETWEEN low AND high)::DOUBLE
        ELSE (least(byte_end, high) - greatest(byte_start, low)) / (byte_end - byte_start)
    END AS weight
    FROM stored('tokens') JOIN sides USING (run, doc)
),
-- Both runs' sums, at run_a's positions.
pieces AS (
    SELECT any_value(run_a) AS run, any_value(run_b) AS partner_run, doc, is_a,
        min(if(aligned, t.pos, opening_pos)) AS pos, min(place) AS block_pos,
        any_value(aligned) AS aligned, count(*) AS n, max(context) AS longest,
        sum(weight * (byte_end - byte_start)) AS bytes, -sum(weight * gold_logprob) AS loss,
        sum(entropy) AS entropy, count_if(token_id = top1_id) AS hits, sum(simpson) AS expected,
        sum(gold_prob) AS gold
    FROM weighed t WHERE weight > 0 AND gold_logprob IS NOT NULL
    GROUP BY pair, doc, is_a, if(by_token, place, place >> 9)
),
totals AS (
    SELECT stratum, cluster_id, aligned, is_a, sum(n) AS n, unnest([
        {metric: 'bits_per_byte', most: NULL, total: sum(loss) / ln(2), size: sum(bytes)},
        {metric: 'loss', most: NULL, total: sum(loss), size: sum(n)},
        {metric: 'entropy', most: NULL, total: sum(entropy), size: sum(n)},
        {metric: 'accuracy', most: 1, total: sum(hits), size: sum(n)},
        {metric: 'expected_prob', most: 1, total: sum(expected), size: sum(n)},
        {metric: 'gold_prob', most: 1, total: sum(gold), size: sum(n)}
    ], recursive := true)
    FROM sliced('pieces', tests_model := false) GROUP BY stratum, cluster_id, aligned, is_a
),
clusters AS (
    SELECT stratum, metric, coalesce(most, 'inf'::DOUBLE) AS most, cluster_id,
        sum(if(is_a, n, 0)) AS n, sum(if(is_a, size, 0)) AS size,
        if(bool_or(is_a), first(total) FILTER (is_a), 0) AS a,
        if(bool_and(is_a), 0, first(total) FILTER (NOT is_a)) AS b
    FROM totals WHERE aligned OR metric = 'bits_per_byte' GROUP BY ALL
),
differences AS (
    SELECT stratum, stratum.run AS run_a, stratum.partner AS run_b, metric,
        sum(n)::BIGINT AS tokens, sum(a) / nullif(sum(size), 0) AS mean_a,
        sum(b) / nullif(sum(size), 0) AS mean_b, estimate(b - a, size, -most, most) AS diff
    FROM clusters GROUP BY stratum, metric, most
),
reaches AS (
    SELECT run AS run_a, partner_run AS run_b, max(longest) FILTER (is_a) AS longest_a,
        max(longest) FILTER (NOT is_a) AS longest_b
    FROM pieces GROUP BY ALL
)
FROM (
    FROM differences JOIN window_warnings('reaches') USING (run_a, run_b)
    UNION ALL BY NAME
    SELECT *, 'bits_per_byte' AS metric, 0::BIGINT AS tokens FROM refused
    WHERE if(EXISTS (FROM sides), true, error(warning || ' Choose runs with equal ones.'))
)
ORDER BY run_a, run_b, stratum, metric
