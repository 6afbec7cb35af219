-- Question: Which tokens should a model be trained on?
-- Grain: run, document and piece of it
-- Reading: Each row is one example for transformers' Trainer. input_ids has all that the model
--   read, with its start token and its prompt. labels has the same ids at the chosen tokens, and
--   −100 elsewhere, which the loss ignores. A token is chosen if it was scored, meets where, and is
--   in the share top of its run's tokens that do. A document that is longer than max_length is cut
--   into pieces, counted from its end. A piece without any chosen token is left out.
-- Formula: The chosen tokens are the ⌈top × n⌉ highest of n, by H, by −ln g, or by the reference's
--   ln g minus the run's, which is excess_loss.
-- Parameter top = 1: The share of the tokens to keep, such as 0.2 for the top fifth.
-- Check top: above 0 and at most 1
-- Parameter rank_by = 'entropy': What top goes by.
-- Check rank_by: one of entropy, loss or excess_loss
-- Parameter reference = NULL: For excess_loss, a second run on the same tokens. By default it is
--   the run's oracle.
-- Parameter max_length = NULL: The most ids in an example. By default it is the run's context.
-- Check max_length: a whole number from 2 up
-- Example: tailwh ingest --model distilgpt2 && tailwh query training_data -p top=0.2 -o train.jsonl
-- Imported: yes
-- Output columns: run, doc, piece, chosen, input_ids, labels
-- Table: run, doc, piece, chosen
WITH own AS NOT MATERIALIZED (FROM picked('tokens')),
by_entropy AS (SELECT run, doc, pos, entropy AS score FROM own),
by_loss AS (SELECT run, doc, pos, -gold_logprob AS score FROM own),
by_oracle AS (
    SELECT run, doc, pos, oracle_gold_logprob - gold_logprob AS score FROM picked('pairs')
    WHERE run IN (
        SELECT run FROM stored('pairs') GROUP BY run HAVING min(oracle_run) = max(oracle_run)
    )
),
shared AS (
    FROM shared_documents(runs := NULL) SEMI JOIN chosen_runs() ON run = run_a
    WHERE run_b = $reference::VARCHAR AND is_alike
),
links AS (SELECT DISTINCT run_a, run_b, 1 AS temperature, false AS from_spectra FROM shared),
beside AS (FROM paired_logprobs('shared', 'links', runs := NULL)),
by_reference AS (SELECT run, doc, pos, value_b - value_a AS score FROM picked('beside')),
scores AS (
    FROM query_table(CASE
        WHEN $rank_by <> 'excess_loss' AND $reference IS NOT NULL
            THEN error('A reference is only used with rank_by=excess_loss.')
        WHEN $rank_by <> 'excess_loss' THEN 'by_' || $rank_by
        ELSE if($reference IS NULL, 'by_oracle', 'by_reference')
    END)
    WHERE NOT isnan(score)
),
highest AS (
    SELECT run, doc, pos FROM scores
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY score DESC, priority(doc, pos))
        < $top * count(*) OVER (PARTITION BY run) + 1 - 1e-6
    UNION ALL
    SELECT error(if($rank_by = 'excess_loss',
        'excess_loss needs a second run on the same tokens. Name it with reference=RUN.',
        'An imported run has no entropy. Use rank_by=loss, or score it with a model.'
    )), NULL, NULL
    WHERE NOT EXISTS (FROM scores) AND EXISTS (FROM own)
),
kept AS (
    SELECT run, doc, list_sort(list(pos)) AS kept_positions
    FROM query_table(if($top = 1, 'own', 'highest')) GROUP BY run, doc
),
first_rows AS ( -- with nothing before it, a document's first token has no row
    SELECT run, doc, min(pos) AS first_pos FROM stored('tokens') GROUP BY run, doc
),
-- The scored ids lie in intervals, with the prompt or another speaker's turn before each.
placed AS (
    SELECT run, doc, kept_positions, first_pos, coalesce($max_length::BIGINT, context) AS size,
        coalesce(ids, error(
            run || ' comes from an early release, which kept no ids. Score it under a new --name.'
        )) AS sequence,
        flatten([range(intervals[i], intervals[i + 1]) FOR i IN range(1, len(intervals), 2)])
            AS scored_places
    FROM kept JOIN first_rows USING (run, doc) JOIN stored('documents') USING (run, doc)
    JOIN (SELECT run, context FROM main.runs) USING (run)
),
chosen AS (
    SELECT *, list_select(scored_places, [pos - first_pos + 1 FOR pos IN kept_positions]) AS places
    FROM placed
),
masked AS ( -- each chosen id, after a −100 for every id since the last
    SELECT run, doc, size, sequence, list_resize(flatten(list_transform(places, lambda place, i:
        repeat([-100], place - if(i = 1, 0, places[i - 1] + 1)) || [sequence[place + 1]]
    )), len(sequence), -100) AS targets
    FROM chosen
),
-- Nothing predicts the first id of a piece, so that id is also the last of the piece before.
bounds AS (
    SELECT *, list_reverse(range(len(sequence), 1, 1 - size)) AS ends FROM masked
),
pieces AS (
    SELECT run, doc, unnest(list_transform(ends, lambda high, i: {
        piece: i - 1, input_ids: sequence[greatest(high - size, 0) + 1 : high],
        labels: [-100] || targets[greatest(high - size, 0) + 2 : high]
    }), max_depth := 2)
    FROM bounds
)
SELECT *, len(list_filter(labels, lambda id: id >= 0)) AS chosen
FROM pieces WHERE chosen > 0 ORDER BY run, doc, piece
