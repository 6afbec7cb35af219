-- Question: Which of two models predicts the same text better?
-- Grain: pair of runs and metric
-- Reading: mean_a and mean_b are each run's mean of a metric, over the text that both runs scored.
--   The difference is paired, so its interval is narrow. A lower loss or bits_per_byte means better
--   predictions, and a lower entropy means less diverse ones. The two runs may have read
--   different prompts before the text. Runs with different tokenizers are compared only in
--   bits_per_byte. For runs on different texts, use compare_runs.
-- Formula: diff is the mean of the paired differences. In bits_per_byte, a token that crosses the
--   edge of the shared text counts by its share of bytes. A document with missing rows in its
--   middle is left out. The column tokens counts run_a's tokens, and the parameters by, cluster and
--   where also look at run_a. A separator that only one run has is left out. If it changes how
--   many tokens the first word has, both runs' losses are divided by run_a's tokens, and the other
--   metrics of single tokens are not given.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs on the same text (runs with twins)
-- Imported: yes
-- Output columns: run_a, run_b, metric, tokens, mean_a, mean_b, diff ± se, in_blocks, warning,
--   subset
-- Table: run_a, run_b, subset, metric, tokens, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
-- Section: 10.1 Better models
WITH scored AS (
    SELECT run, doc, min(pos) AS first_pos, max(pos) AS last_pos, min(byte_start) AS low,
        max(byte_end) AS high, splits_tokens(any_value(has_words)) AS by_token
    FROM stored('tokens') WHERE (SELECT count(*) > 1 FROM chosen_runs())
    GROUP BY run, doc HAVING count(*) = max(pos) - min(pos) + 1
),
-- For each pair of runs and each document of the same number and text, the stretch that both have.
stretches AS (
    SELECT d.* EXCLUDE (is_first), a.first_pos AS opening_pos, a.by_token,
        greatest(a.first_pos, b.first_pos) AS first_pos, least(a.last_pos, b.last_pos) AS last_pos,
        greatest(a.low - lead_a, b.low - lead_b, 0) AS low,
        least(a.high - lead_a, b.high - lead_b) AS high
    FROM shared_documents() d
    JOIN scored a ON a.run = run_a AND a.doc = d.doc
    JOIN scored b ON b.run = run_b AND b.doc = d.doc
    WHERE is_first
),
shared AS (
    SELECT *, dense_rank() OVER (ORDER BY run_a, run_b) AS pair,
        bool_and(same_tokens) OVER (PARTITION BY run_a, run_b) AS aligned,
        bool_and(is_alike) OVER (PARTITION BY run_a, run_b) AS in_step
    FROM stretches WHERE low < high OR lead_a IS NULL
),
refused AS (
    SELECT DISTINCT run_a, run_b,
        'Runs with different tokens can be split or picked only by their documents.' AS warning
    FROM shared WHERE by_token AND NOT in_step
),
starts AS ( -- run_a's first token after its separator
    SELECT pair, s.doc, min(pos) AS text_pos
    FROM shared s JOIN stored('tokens') t ON run = run_a AND t.doc = s.doc
    WHERE NOT aligned AND lead_a > 0 AND byte_end > lead_a GROUP BY ALL
),
sides AS (
    SELECT * REPLACE (coalesce(text_pos, opening_pos) AS opening_pos),
        unnest([run_a, run_b]) AS run, unnest([true, false]) AS is_a,
        unnest([lead_a, lead_b]) AS lead, unnest([0, shift]) AS ahead
    FROM shared ANTI JOIN refused USING (run_a, run_b) LEFT JOIN starts USING (pair, doc)
),
weighed AS NOT MATERIALIZED (
    SELECT *, greatest(byte_start - lead, 0) AS begins, byte_end - lead AS ends, CASE
        WHEN aligned THEN pos WHEN in_step THEN greatest(pos - ahead, opening_pos) ELSE begins // 4
    END AS place, CASE
        WHEN aligned THEN (pos BETWEEN first_pos AND last_pos)::DOUBLE
        WHEN lead > 0 AND ends <= 0 THEN 0
        WHEN ends = begins THEN (begins BETWEEN low AND high)::DOUBLE
        ELSE (least(ends, high) - greatest(begins, low)) / (ends - begins)
    END AS weight
    FROM stored('tokens') JOIN sides USING (run, doc) WHERE aligned OR lead IS NOT NULL
),
-- Both runs' sums, at run_a's positions.
pieces AS (
    SELECT any_value(run_a) AS run, any_value(run_b) AS partner_run, doc, is_a,
        min(if(in_step, place, opening_pos)) AS pos, min(place) AS block_pos,
        any_value(in_step) AS in_step, count(*) AS n, max(context) AS longest,
        sum(weight * if(aligned, byte_end - byte_start, ends - begins)) AS bytes,
        -sum(weight * gold_logprob) AS loss, sum(entropy) AS entropy,
        count_if(token_id = top1_id) AS hits, sum(simpson) AS expected, sum(gold_prob) AS gold
    FROM weighed WHERE weight > 0 AND gold_logprob IS NOT NULL
    GROUP BY pair, doc, is_a, if(by_token, place, place >> 9)
),
uneven AS (
    SELECT run, partner_run FROM pieces GROUP BY run, partner_run, doc
    HAVING sum(if(is_a, n, -n)) <> 0
),
totals AS (
    SELECT stratum, cluster_id, in_step, is_a, sum(n) AS n, unnest([
        {metric: 'bits_per_byte', most: NULL, total: sum(loss) / ln(2), size: sum(bytes)},
        {metric: 'loss', most: NULL, total: sum(loss), size: sum(n)},
        {metric: 'entropy', most: NULL, total: sum(entropy), size: sum(n)},
        {metric: 'accuracy', most: 1, total: sum(hits), size: sum(n)},
        {metric: 'expected_prob', most: 1, total: sum(expected), size: sum(n)},
        {metric: 'gold_prob', most: 1, total: sum(gold), size: sum(n)}
    ], recursive := true)
    FROM sliced('pieces', tests_model := false) GROUP BY stratum, cluster_id, in_step, is_a
),
clusters AS (
    SELECT stratum, metric, coalesce(most, 'inf'::DOUBLE) AS most, cluster_id,
        sum(if(is_a, n, 0)) AS n, sum(if(is_a, size, 0)) AS size,
        if(bool_or(is_a), first(total) FILTER (is_a), 0) AS a,
        if(bool_and(is_a), 0, first(total) FILTER (NOT is_a)) AS b
    FROM totals
    WHERE metric = 'bits_per_byte' OR (in_step AND (
        metric = 'loss' OR (stratum.run, stratum.partner) NOT IN (FROM uneven)
    ))
    GROUP BY ALL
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
