-- What two runs have in common, and how they differ besides their models.

-- For each pair of runs and each document of the same number and text, the stretch that both scored.
CREATE MACRO _shared_text(chosen) AS TABLE
WITH scored AS (
    SELECT run, doc, min(pos) AS first_pos, max(pos) AS last_pos,
        min(byte_start) AS low, max(byte_end) AS high
    FROM _tokens WHERE _selected(run, chosen) AND (SELECT count(*) > 1 FROM runs WHERE _selected(run, chosen))
    GROUP BY run, doc HAVING count(*) = max(pos) - min(pos) + 1
),
texts AS (
    SELECT scored.*, text_id, hash(tokenizer_id, prompt) AS cutting
    FROM scored JOIN (FROM _documents WHERE _selected(run, chosen)) USING (run, doc) JOIN runs USING (run)
)
SELECT a.run AS run_a, b.run AS run_b, dense_rank() OVER (ORDER BY a.run, b.run) AS pair, doc,
    greatest(a.first_pos, b.first_pos) AS first_pos, least(a.last_pos, b.last_pos) AS last_pos,
    greatest(a.low, b.low) AS low, least(a.high, b.high) AS high,
    bool_and(a.cutting = b.cutting) OVER w AS aligned, _few_documents(count(*) OVER w) AS few
FROM texts a JOIN texts b USING (doc, text_id)
WHERE _comes_before(a.run, b.run, chosen) AND greatest(a.low, b.low) < least(a.high, b.high)
WINDOW w AS (PARTITION BY a.run, b.run);

CREATE MACRO _differences() AS TABLE
WITH described AS (
    SELECT run, corpus_id, format(
        'context {}, stride {}, {}', context, stride,
        CASE WHEN start_token_id IS NULL THEN 'no start token'
            WHEN start_every_window THEN 'BOS in every window' ELSE 'start token' END
    ) AS windows
    FROM runs
)
SELECT a.run AS run_a, b.run AS run_b, nullif(concat_ws(' ',
    CASE WHEN a.windows <> b.windows THEN format(
        'the windows of {} ({}) and {} ({}) differ, which is part of any difference between them.',
        a.run, a.windows, b.run, b.windows
    ) END,
    CASE WHEN a.corpus_id <> b.corpus_id THEN format(
        '{} and {} read different corpora; only documents of equal number and text are compared.',
        a.run, b.run
    ) END
), '') AS doubt
FROM described a, described b;

-- Each run's paired excess of entropy over the best run with its tokenizer, by loss over all subsets.
CREATE MACRO _entropy_over_best(chosen, field, cluster_field) AS TABLE
WITH compared AS (FROM compare_models(chosen, field, cluster_field)),
leads AS (
    SELECT run_a, run_b, sum(diff * tokens) / sum(tokens) AS lead
    FROM compared WHERE metric = 'loss' GROUP BY ALL
),
best AS (
    SELECT run_a, run_b, sign(lead) AS direction, CASE WHEN lead > 0 THEN run_b ELSE run_a END AS run,
        CASE WHEN lead > 0 THEN run_a ELSE run_b END AS versus
    FROM leads WHERE lead <> 0
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY abs(lead) DESC, versus) = 1
)
SELECT run, versus, subset, tokens, in_blocks, warning, {
    value: direction * diff, se: se, ci_low: least(direction * ci_low, direction * ci_high),
    ci_high: greatest(direction * ci_low, direction * ci_high), df: NULL::BIGINT
} AS flatter
FROM best JOIN compared USING (run_a, run_b) WHERE metric = 'entropy';
