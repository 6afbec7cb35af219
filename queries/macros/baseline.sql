-- Title: A baseline's rows

-- Links each document to its counterpart in the baseline. A record that occurs several times, as
-- the samples of a prompt do, is matched in order, so both sides have equally many.
CREATE MACRO _counterparts(of_documents, runs, "by", "where", baseline) AS TABLE
WITH _chats AS (
    SELECT run, doc, record_id, tokens_id FROM stored('documents')
    WHERE source IS NOT NULL AND prompt IS NULL AND NOT generated
),
_replied AS ( -- a conversation is the baseline's if it has its number and its replies
    SELECT a.run, doc, b.record_id AS replied_id
    FROM _chats a JOIN _chats b USING (doc, tokens_id) WHERE b.run = baseline
),
_numbered AS (
    SELECT run, doc, prompt_id, coalesce(replied_id, d.record_id) AS record_id, text_id, is_cut,
        replied_id, d.samples, has_words, tokenizer_id, new_tokens,
        CASE WHEN generated THEN corpus_id END AS drawing, row_number()
            OVER (PARTITION BY run, coalesce(replied_id, d.record_id) ORDER BY doc) AS occurrence
    FROM stored('documents') d JOIN main.runs USING (run) LEFT JOIN _replied USING (run, doc)
    QUALIFY sum(d.tokens) OVER (PARTITION BY run, prompt_id) > 0
),
_matched AS (
    SELECT a.run, a.doc, b.doc AS counterpart, b.prompt_id AS number, a.has_words,
        least(a.samples, b.samples) AS samples, a.is_cut OR b.is_cut AS is_cut,
        a.tokenizer_id = b.tokenizer_id AS is_alike,
        bool_and(
            (a.text_id = b.text_id OR a.replied_id IS NOT NULL)
            AND a.drawing IS NOT DISTINCT FROM b.drawing
        ) OVER (PARTITION BY a.run) AS same_texts,
        CASE WHEN a.new_tokens <> b.new_tokens THEN least(a.new_tokens, b.new_tokens) END AS reach
    FROM _numbered a JOIN _numbered b USING (record_id, occurrence) WHERE b.run = baseline
)
SELECT run, doc, counterpart, reach, same_texts,
    same_texts AND is_alike AND NOT of_documents AS same_tokens, {
    counterpart: counterpart, number: number, samples: samples,
    note: CASE
        WHEN reach IS NOT NULL THEN format(
            '{} and the baseline differ in --new-tokens. Only the first {} tokens of a sample '
            || 'count, but figures of whole texts, such as diversity, differ by length too.',
            run, reach
        )
        WHEN is_alike OR of_documents THEN NULL
        WHEN same_texts AND splits_tokens(has_words) THEN error(format(
            '{} has other tokens than the baseline, so by and where can only name documents.', run
        ))
        ELSE run || ' has another tokenizer than the baseline, so figures per token do not compare.'
    END
} AS _link
FROM _matched WHERE same_tokens OR NOT is_cut;

-- Keeps those of the `chosen` rows that the baseline has too, and gives each run its own copy of
-- the baseline's rows. On the same texts, that copy follows the run's choice and classes. Otherwise
-- the baseline's rows are chosen on their own. A run with nothing in common stays, without a copy.
CREATE MACRO _with_baseline(chosen, unchosen, of_documents, runs, "by", "where", baseline) AS TABLE
WITH _theirs AS NOT MATERIALIZED (FROM query_table(unchosen) WHERE run = baseline),
-- A join by position is slow. So hashes find the documents that can be taken whole.
_hashed_ids AS (
    SELECT run, doc, sum(hash(pos, token_id)) AS ids FROM stored('tokens')
    GROUP BY run, doc HAVING count(gold_logprob) = count(*)
),
_hashed_ours AS (
    SELECT run, doc, sum(hash(pos)) AS places, min(hash(_classes)) = max(hash(_classes)) AS is_one
    FROM query_table(chosen) GROUP BY run, doc
),
_hashed_theirs AS (SELECT doc, sum(hash(pos)) AS places FROM _theirs GROUP BY doc),
_compared AS (
    SELECT l.*, same_tokens AND a.places IS NOT NULL
        AND (is_one AND a.places = b.places AND x.ids = y.ids) IS NOT TRUE AS by_position
    FROM _counterparts(of_documents) l
    LEFT JOIN _hashed_ours a USING (run, doc) LEFT JOIN _hashed_ids x USING (run, doc)
    LEFT JOIN _hashed_theirs b ON b.doc = l.counterpart
    LEFT JOIN _hashed_ids y ON y.run = baseline AND y.doc = l.counterpart
    WHERE EXISTS (FROM _hashed_theirs) AND l.run IN (SELECT run FROM _hashed_ours)
        AND (b.places IS NOT NULL OR NOT same_texts)
),
-- The list makes DuckDB hash the links and not the rows, as in `sliced`.
_links AS MATERIALIZED (SELECT unnest(list(_compared), max_depth := 2) FROM _compared),
_scored AS NOT MATERIALIZED (FROM stored('tokens') WHERE gold_logprob IS NOT NULL),
-- Each step is materialised, or DuckDB may join all documents by their positions first.
_places AS MATERIALIZED (
    SELECT run, doc, pos, token_id, counterpart FROM _links JOIN _scored USING (run, doc)
    WHERE by_position
),
_shared AS MATERIALIZED (
    SELECT a.run, a.doc, a.pos AS _at FROM _places a
    SEMI JOIN _scored b ON b.run = baseline AND b.doc = a.counterpart AND b.pos = a.pos
        AND b.token_id IS NOT DISTINCT FROM a.token_id
    SEMI JOIN _theirs t ON t.doc = a.counterpart AND t.pos = a.pos
    UNION ALL SELECT run, doc, -1 FROM _links WHERE NOT by_position -- the whole document
),
_linked_rows AS NOT MATERIALIZED (
    SELECT r.*, if(by_position, r.pos, -1) AS _at, same_texts AS _follows, _link
    FROM query_table(chosen) r JOIN _links l USING (run, doc)
    WHERE l.reach IS NULL OR r.pos < l.reach
),
_ours AS NOT MATERIALIZED (FROM _linked_rows SEMI JOIN _shared USING (run, doc, _at)),
_followed AS MATERIALIZED (
    SELECT DISTINCT run AS _copy_for, _link.counterpart AS doc, _at, _classes, _link
    FROM _ours WHERE run <> baseline AND _follows
)
SELECT * EXCLUDE (_at, _follows) FROM _ours
UNION ALL BY NAME FROM query_table(chosen)
WHERE NOT list_contains((SELECT coalesce(list(DISTINCT run), []) FROM _shared), run)
UNION ALL BY NAME SELECT t.* EXCLUDE (_at), _classes, _copy_for, _link
FROM (SELECT *, unnest([pos, -1]) AS _at FROM _theirs) t JOIN _followed USING (doc, _at)
UNION ALL BY NAME SELECT r.*, l.run AS _copy_for, l._link
FROM query_table(chosen) r JOIN _links l ON r.run = baseline AND r.doc = l.counterpart
WHERE NOT same_texts AND (l.reach IS NULL OR r.pos < l.reach);
