-- What two runs have in common, and how they differ besides their models.

-- Each document with what decides its tokens. Where `cutting` is equal too, one text has the same tokens.
CREATE MACRO _texts_of(chosen) AS TABLE
SELECT run, doc, text_id, has_words, d.tokens < all_rows AS is_cut,
    hash(tokenizer_id, variations ->> 'special_tokens', prompt, source) AS cutting
FROM _documents d JOIN runs USING (run) WHERE _selected(run, chosen);

-- The documents in which two runs have the same tokens. A run that drew them comes first.
CREATE MACRO _same_tokens(chosen) AS TABLE
WITH _texts AS (
    SELECT t.*, role NOT IN ('imported', 'generated') AS only_reads FROM _texts_of(chosen) t JOIN main.runs USING (run)
)
SELECT a.run AS run_a, b.run AS run_b, doc FROM _texts a JOIN _texts b USING (doc, text_id, cutting)
WHERE a.only_reads < b.only_reads OR (a.only_reads = b.only_reads AND _comes_before(a.run, b.run, chosen));

CREATE MACRO _has_several(chosen) AS (SELECT count(*) > 1 FROM runs WHERE _selected(run, chosen));

-- For each pair of runs and each document of the same number and text, the stretch that both scored.
CREATE MACRO _shared_text(chosen) AS TABLE
WITH scored AS (
    SELECT run, doc, min(pos) AS first_pos, max(pos) AS last_pos, min(byte_start) AS low, max(byte_end) AS high
    FROM _tokens WHERE _selected(run, chosen) AND _has_several(chosen)
    GROUP BY run, doc HAVING count(*) = max(pos) - min(pos) + 1
),
texts AS (FROM scored JOIN _texts_of(chosen) USING (run, doc))
SELECT a.run AS run_a, b.run AS run_b, dense_rank() OVER (ORDER BY a.run, b.run) AS pair, doc,
    a.has_words AS of_words, a.first_pos AS opening_pos,
    greatest(a.first_pos, b.first_pos) AS first_pos, least(a.last_pos, b.last_pos) AS last_pos,
    greatest(a.low, b.low) AS low, least(a.high, b.high) AS high,
    bool_and(a.cutting = b.cutting) OVER (PARTITION BY a.run, b.run) AS aligned
FROM texts a JOIN texts b USING (doc, text_id)
WHERE _comes_before(a.run, b.run, chosen) AND greatest(a.low, b.low) < least(a.high, b.high);

-- The windows' settings are no difference where no document that both scored filled a window.
CREATE MACRO _windows(its, reach) AS concat(
    if(reach < its.context, 'whole documents', format('context {}, stride {}', its.context, its.stride)), ', ',
    CASE WHEN NOT its.has_start THEN 'no start token'
        WHEN its.always AND reach >= its.context THEN 'BOS in every window' ELSE 'start token' END
);

-- `source` has run_a and run_b, and in longest_a and longest_b their longest contexts in what is compared.
CREATE MACRO _differences(source) AS TABLE
WITH _described AS (
    SELECT run, corpus_id,
        {context: context, stride: stride, has_start: start_token_id IS NOT NULL, always: start_every_window IS TRUE} AS settings
    FROM runs
),
_both AS (
    SELECT run_a, run_b, a.corpus_id <> b.corpus_id AS other_corpus, a.settings <> b.settings AS other_settings,
        _windows(a.settings, longest_a) AS windows_a, _windows(b.settings, longest_b) AS windows_b
    FROM query_table(source) JOIN _described a ON a.run = run_a JOIN _described b ON b.run = run_b
)
SELECT run_a, run_b, _warnings(
    CASE WHEN other_settings AND windows_a <> windows_b THEN format(
        'the windows of {} ({}) and {} ({}) differ, which is part of any difference between them.',
        run_a, windows_a, run_b, windows_b
    ) END,
    CASE WHEN other_corpus THEN format(
        '{} and {} read different corpora; only documents of equal number and text are compared.', run_a, run_b
    ) END
) AS doubt
FROM _both;

-- Each run's paired excess of entropy over the best run with its tokens, by loss over all subsets.
CREATE MACRO _entropy_over_best(chosen, fields, cluster_field, condition) AS TABLE
WITH texts AS (
    -- A document that some run has only in part is matched token by token.
    SELECT run, doc, hash(doc, text_id, cutting) AS text_key,
        bool_or(is_cut OR _picks_tokens(fields, condition, has_words)) OVER (PARTITION BY doc, text_id, cutting) AS by_token
    FROM _texts_of(chosen) SEMI JOIN (FROM runs WHERE _wanted(run, role = 'scored', chosen)) USING (run)
),
pieces AS (
    SELECT run, doc, text_key, min(t.pos) AS pos, count(*) AS n, sum(entropy) AS entropy, -sum(gold_logprob) AS loss,
        max(context) AS longest, sum(t.token_id::BIGINT * (t.pos % 1021 + 1)) AS content
    FROM (FROM _tokens WHERE _selected(run, chosen) AND _has_several(chosen)) t JOIN texts USING (run, doc)
    WHERE gold_logprob IS NOT NULL GROUP BY run, doc, text_key, _piece(t.pos, by_token)
),
paired AS NOT MATERIALIZED (
    SELECT a.run, b.run AS _partner, a.doc, a.pos, a.n, a.loss - b.loss AS lag, a.entropy - b.entropy AS extra,
        a.longest AS longest_a, b.longest AS longest_b
    FROM pieces a JOIN pieces b USING (text_key, pos, n, content) WHERE a.run <> b.run
),
best AS (
    SELECT run AS run_a, _partner AS run_b, max(longest_a) AS longest_a, max(longest_b) AS longest_b
    FROM paired GROUP BY run, _partner HAVING sum(lag) > 0
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY sum(lag) / sum(n) DESC, _partner) = 1
),
with_best AS (FROM paired SEMI JOIN best ON run = run_a AND _partner = run_b),
clusters AS (
    SELECT stratum, sum(n) AS n, sum(extra) AS extra
    FROM sliced('with_best', chosen, fields, cluster_field, false, condition) GROUP BY stratum, cluster_id
)
SELECT stratum, doubt, sum(n)::BIGINT AS tokens, _mean(extra, n) AS flatter
FROM clusters JOIN _differences('best') ON run_a = stratum.run AND run_b = stratum.partner GROUP BY stratum, doubt;
