-- What two runs have in common, and how they differ besides their models.

-- Equal where one text gives the same tokens.
CREATE MACRO _cutting(tokenizer_id, variations, prompt, source) AS
    hash(tokenizer_id, variations ->> 'special_tokens', prompt, source);

-- For each pair of runs and each document of the same number and text, the stretch that both scored.
CREATE MACRO _shared_text(chosen) AS TABLE
WITH scored AS (
    SELECT run, doc, min(pos) AS first_pos, max(pos) AS last_pos,
        min(byte_start) AS low, max(byte_end) AS high
    FROM _tokens WHERE _selected(run, chosen) AND (SELECT count(*) > 1 FROM runs WHERE _selected(run, chosen))
    GROUP BY run, doc HAVING count(*) = max(pos) - min(pos) + 1
),
texts AS (
    SELECT scored.*, text_id, _cutting(tokenizer_id, variations, prompt, source) AS cutting
    FROM scored JOIN (FROM _documents WHERE _selected(run, chosen)) USING (run, doc) JOIN runs USING (run)
)
SELECT a.run AS run_a, b.run AS run_b, dense_rank() OVER (ORDER BY a.run, b.run) AS pair, doc,
    greatest(a.first_pos, b.first_pos) AS first_pos, least(a.last_pos, b.last_pos) AS last_pos,
    greatest(a.low, b.low) AS low, least(a.high, b.high) AS high,
    bool_and(a.cutting = b.cutting) OVER w AS aligned, _few_documents(count(*) OVER w) AS few
FROM texts a JOIN texts b USING (doc, text_id)
WHERE _comes_before(a.run, b.run, chosen) AND greatest(a.low, b.low) < least(a.high, b.high)
WINDOW w AS (PARTITION BY a.run, b.run);

-- The windows' settings are no difference where no document filled a window.
CREATE MACRO _differences(chosen) AS TABLE
WITH described AS (
    SELECT run, corpus_id, concat(
        if(longest < context, 'whole documents', format('context {}, stride {}', context, stride)), ', ',
        CASE WHEN start_token_id IS NULL THEN 'no start token'
            WHEN start_every_window AND longest >= context THEN 'BOS in every window' ELSE 'start token' END
    ) AS windows, format('{} {} {} {}', context, stride, start_token_id IS NULL, start_every_window IS TRUE) AS settings
    FROM runs JOIN (SELECT run, max(context) AS longest FROM _tokens WHERE _selected(run, chosen) GROUP BY run) USING (run)
)
SELECT a.run AS run_a, b.run AS run_b, nullif(concat_ws(' ',
    CASE WHEN a.windows <> b.windows AND a.settings <> b.settings THEN format(
        'the windows of {} ({}) and {} ({}) differ, which is part of any difference between them.',
        a.run, a.windows, b.run, b.windows
    ) END,
    CASE WHEN a.corpus_id <> b.corpus_id THEN format(
        '{} and {} read different corpora; only documents of equal number and text are compared.',
        a.run, b.run
    ) END
), '') AS doubt
FROM described a, described b;

-- Each run's paired excess of entropy over the best run with its tokens, by loss over all subsets.
CREATE MACRO _entropy_over_best(chosen, field, cluster_field) AS TABLE
WITH blocks AS (
    SELECT run, doc, min(t.pos) AS pos, count(*) AS n, sum(t.token_id::BIGINT * (t.pos % 1021 + 1)) AS content,
        sum(entropy) AS entropy, -sum(gold_logprob) AS loss
    FROM _tokens t
    WHERE _selected(run, chosen) AND (chosen IS NOT NULL OR NOT generated) AND gold_logprob IS NOT NULL
        AND (SELECT count(*) > 1 FROM runs WHERE _selected(run, chosen))
    -- A built-in class differs from token to token.
    GROUP BY run, doc, CASE WHEN _class_named(field) IS NULL THEN t.pos >> 9 ELSE t.pos END
),
keyed AS (
    SELECT blocks.*, hash(doc, pos, n, content, text_id, tokenizer_id, prompt) AS same
    FROM blocks JOIN (FROM _documents WHERE _selected(run, chosen)) USING (run, doc) JOIN runs USING (run)
),
best AS (
    SELECT a.run, b.run AS versus, _few_documents(count(DISTINCT a.doc)) AS few
    FROM keyed a JOIN keyed b USING (same) WHERE a.run <> b.run
    GROUP BY a.run, b.run HAVING sum(a.loss - b.loss) > 0
    QUALIFY row_number() OVER (PARTITION BY a.run ORDER BY sum(a.loss - b.loss) / sum(a.n) DESC, b.run) = 1
),
paired AS (
    SELECT a.run, versus, a.doc, a.pos, a.pos AS _place, a.run AS _whole, few, a.n, a.entropy - b.entropy AS extra
    FROM keyed a JOIN best USING (run) JOIN keyed b ON b.run = versus AND b.same = a.same
),
clusters AS (
    SELECT run, versus, subset, in_blocks, warning, cluster_id, sum(n) AS n, sum(extra) AS extra
    FROM _sliced_comparison('paired', chosen, field, cluster_field) GROUP BY ALL
)
SELECT run, versus, subset, in_blocks, _warnings(doubt, warning) AS warning, sum(n)::BIGINT AS tokens,
    _ratio(extra, n) AS flatter
FROM clusters JOIN _differences(chosen) ON run_a = run AND run_b = versus GROUP BY ALL;
