-- Question: Which documents are positives, and which are negatives?
-- Grain: run and labelled document
-- Reading: These are the two classes that separation compares, with each document's scores. The
--   column positive is NULL for a document without a label, and for all documents of a run whose
--   label does not have two classes. The column warning then says why. A run in which no document
--   has the label is left out.
-- Formula: positive says whether the label is true, 1, or the value of the parameter positive.
-- Parameter label = NULL: The field that holds each document's class. By default it is the field
--   label. For generated text, label=correct takes the grades that graded gives.
-- Parameter positive = NULL: The label's positive value, if that is not true or 1. Without a label,
--   this names the run whose documents are the positives. The negatives are then those of each
--   other run by the same model.
-- Parameter reference = NULL: A second model's run, as in document_scores.
-- Parameter k = 0.2: The share of tokens in min_k and min_k_prob.
-- Check k: above 0 and at most 1
-- Parameter field = 'answer': For label=correct, the field with the right answer.
-- Parameter pattern = NULL: For label=correct, a regular expression that finds a sample's answer.
-- Parameter grades = NULL: For label=correct, a file of your own grades, as in graded.
-- Needs: documents with a label, or two runs by one model (runs with fields)
-- Example: tailwh ingest --model distilgpt2 --corpus sayings.jsonl &&
--   tailwh query document_classes -p label=label
-- Imported: yes
-- Output columns: run, doc, label, positive, logprob, zlib, log_rank, entropy, min_k_prob, min_k,
--   fast_detect_gpt, reference, binoculars, length, warning
-- Table: run, doc, label, positive, logprob, min_k, fast_detect_gpt, length
WITH asked AS (
    SELECT coalesce($label::VARCHAR, 'label') AS name,
        $label IS NULL AND $positive IS NOT NULL AS of_runs
),
positive_runs AS (SELECT run, model_id FROM chosen_runs(runs := $positive::VARCHAR)),
scores AS (
    SELECT * EXCLUDE (opening) FROM ref(
        'document_scores', k := $k, reference := $reference,
        runs := if($label IS NULL AND $positive IS NOT NULL, NULL, $runs)
    )
    WHERE run IN (SELECT run FROM chosen_runs() UNION SELECT run FROM positive_runs)
),
with_grades AS (
    SELECT run, doc, correct
    FROM ref('graded', field := $field, pattern := $pattern, grades := $grades)
),
no_grades AS (SELECT NULL::VARCHAR AS run, NULL::BIGINT AS doc, NULL::BOOLEAN AS correct LIMIT 0),
labelled AS (
    SELECT s.* EXCLUDE (meta),
        if(of_runs, run, nullif(trim(coalesce(field(meta, name), correct::VARCHAR)), '')) AS label
    FROM asked, scores s
    LEFT JOIN query_table(if($label::VARCHAR = 'correct', 'with_grades', 'no_grades'))
        USING (run, doc)
),
-- One class may be spelt in several ways, such as true, True, 1 and 1.0.
spellings AS (
    SELECT label, CASE
        WHEN lower(label) IN ('true', 'false') THEN (lower(label) = 'true')::DOUBLE::VARCHAR
        WHEN lower(label) <> 'nan' THEN coalesce(TRY_CAST(label AS DOUBLE)::VARCHAR, label)
    END AS class
    FROM (SELECT label FROM labelled UNION SELECT coalesce($positive::VARCHAR, '1'))
),
classes AS NOT MATERIALIZED (
    SELECT labelled.*, class, if(
        of_runs, run IN (SELECT run FROM positive_runs),
        class = (SELECT class FROM spellings WHERE label = coalesce($positive::VARCHAR, '1'))
    ) AS is_positive
    FROM asked, labelled LEFT JOIN spellings USING (label)
),
counts AS (
    SELECT run, count(*) AS documents, count(class) AS known, count(DISTINCT class) AS kinds,
        bool_or(is_positive) AS has_positives,
        array_to_string(list_sort(list(DISTINCT left(label, 30)) FILTER (class IS NOT NULL))[:5],
            ', ') || if(kinds > 5, ', …', '') AS shown
    FROM classes GROUP BY run
),
verdicts AS (
    SELECT run, CASE
        WHEN of_runs THEN NULL
        WHEN kinds = 1 THEN format(
            'In {}, {} has only one class ({}), so there is nothing to separate.', run, name, shown
        )
        WHEN kinds > 2 AND $positive IS NULL THEN format(
            'In {}, {} has {} classes ({}). Set one against the rest with label={} and '
            || 'positive=VALUE, or keep two with where.', run, name, kinds, shown, name
        )
        WHEN NOT has_positives THEN format(
            'In {}, {} is never {}. Name one of its classes ({}) with label={} and positive=VALUE.',
            run, name, coalesce($positive::VARCHAR, 'true or 1'), shown, name
        )
    END AS refusal, nullif(concat_ws(' ', refusal,
        CASE WHEN refusal IS NULL AND kinds > 2 THEN format(
            'In {}, {} has {} classes, and all but {} count as negatives.',
            run, name, kinds, $positive::VARCHAR
        ) END,
        CASE WHEN known < documents THEN format(
            '{} of the {} documents of {} lack {}, and are left out.',
            documents - known, documents, run, name
        ) END
    ), '') AS warning
    FROM counts, asked WHERE known > 0
),
checked AS (
    SELECT CASE
        WHEN of_runs AND NOT EXISTS (FROM positive_runs) THEN error(format(
            'There is no run {}. If that is a value of a field, name the field with label=FIELD.',
            $positive::VARCHAR
        ))
        WHEN NOT EXISTS (FROM counts) THEN true
        WHEN of_runs AND NOT EXISTS (
            FROM counts JOIN main.runs USING (run) SEMI JOIN positive_runs USING (model_id)
            WHERE NOT has_positives
        ) THEN error(format(
            'No other chosen run has the model of {}, so there are no negatives.',
            $positive::VARCHAR
        ))
        WHEN NOT EXISTS (FROM verdicts) THEN error(format(
            'No document has the field {}. Name the classes with label=FIELD or positive=RUN. '
            || 'The fields: {}.', name, (
                SELECT coalesce(nullif(array_to_string(json_keys(min(meta)), ', '), ''), 'none')
                FROM stored('documents')
            )
        ))
        WHEN NOT EXISTS (FROM verdicts WHERE refusal IS NULL)
            THEN error((SELECT min(refusal) FROM verdicts))
        ELSE true
    END AS is_usable
    FROM asked
)
SELECT * EXCLUDE (class, is_positive, refusal), if(refusal IS NULL, is_positive, NULL) AS positive
-- The union makes the checks run even where no document is left.
FROM (
    FROM classes JOIN verdicts USING (run)
    UNION ALL BY NAME SELECT NULL AS run FROM checked WHERE NOT is_usable
)
ORDER BY run, doc
