-- Question: How surprising is each word in its context?
-- Grain: run, document and word
-- Reading: surprisal is the sum of the surprisals of a word's tokens. Most tokenizers attach a
--   space to the word after it, so that sum includes the news that the previous word has ended.
--   corrected_surprisal moves this part back to the word that ended, and is the one to use for
--   reading times. entropy is the model's uncertainty about the next token, just before the word.
--   All three are NULL for a word that was not scored in full.
-- Formula: surprisal is Σ −ln g over the word's tokens. corrected_surprisal adds ln B(before) − ln
--   B(after), where B is the mass on tokens that begin a word. meta has the other fields of the
--   word's row, or else of its document. The parameter where keeps a word if any of its tokens
--   meets the condition.
-- Parameter unit = 'nats': The unit of the three values: nats or bits.
-- Check unit: one of nats or bits
-- Imported: yes
-- Table: run, doc, word_pos, word, surprisal, corrected_surprisal, entropy
WITH texts AS (SELECT run, doc, meta, is_cut FROM stored('documents')),
scored AS (FROM picked('main.words', "where" := NULL)),
-- Rows of a word table that have no whole tokens of their own.
unscored AS (
    SELECT run, doc, (item ->> 'word_pos')::INTEGER AS word_pos, item ->> 'word' AS word,
        item -> 'meta' AS meta
    FROM (SELECT run, doc, unnest(meta -> '$.unscored_words[*]') AS item FROM texts)
),
joined AS (
    SELECT run, doc, word_pos, coalesce(unscored.word, scored.word) AS word,
        CASE WHEN scored.word IS NOT NULL THEN if($unit = 'bits', ln(2), 1) END AS size,
        surprisal, corrected_surprisal, entropy,
        coalesce(unscored.meta, scored.meta, texts.meta) AS meta
    FROM scored FULL JOIN unscored USING (run, doc, word_pos) JOIN texts USING (run, doc)
    QUALIFY NOT is_cut OR word_pos <= max(word_pos) FILTER (scored.word IS NOT NULL)
        OVER (PARTITION BY run, doc)
)
SELECT run, doc, word_pos, word, surprisal / size AS surprisal,
    corrected_surprisal / size AS corrected_surprisal, entropy / size AS entropy, meta
FROM picked('joined', keys := 'run, doc, word_pos') ORDER BY run, doc, word_pos
