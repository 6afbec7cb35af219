-- Question: How accurate is the model if it answers only where it is surest?
-- Grain: run, score and share that is answered
-- Reading: Use this with label=correct. The documents are ordered by a score, with the most
--   familiar first, and only the share answered is kept. accuracy is the share of positives among
--   those. If the score knows nothing, the curve is flat. Documents that tie at the edge are kept
--   in equal parts. A point needs at least ten documents, unless all are answered. Its interval
--   needs three positives and three negatives among them.
-- Formula: accuracy is the share of positives among the answered × n most familiar of n documents.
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
--   tailwh query selective_accuracy -p label=label
-- Imported: yes
-- Output columns: run, subset, versus, score, answered, accuracy ± se, threshold, familiar, warning
-- Row keys: score, answered
-- Table: run, subset, versus, score, answered, accuracy, ci_low, ci_high, threshold
-- Chart: x=answered x_label="share that is answered" y=accuracy y_label="accuracy on those"
--   series=score facet="concat('against ' || versus)" baseline=length
WITH classes AS (FROM ref(
    'document_classes', label := $label, positive := $positive, reference := $reference, k := $k,
    field := $field, pattern := $pattern, grades := $grades
)),
members AS (FROM classed('classes', of_runs := $label IS NULL AND $positive IS NOT NULL)),
strata AS (
    SELECT part, any_value(stratum) AS stratum, any_value(doubt) AS doubt FROM members GROUP BY part
),
scores AS (
    SELECT part, cluster_id, positive, unnest(range(1, len(familiarity) + 1))::TINYINT AS number,
        unnest(familiarity) AS value
    FROM members WHERE positive IS NOT NULL
),
-- A document and those that tie with it cover the shares from low to high.
ranked AS (
    SELECT *, count(*) OVER (PARTITION BY part, number) AS size,
        (rank() OVER above - 1) / size AS low, cume_dist() OVER above AS high
    FROM scores WHERE NOT isnan(value)
    WINDOW above AS (PARTITION BY part, number ORDER BY value DESC)
),
weighed AS (
    SELECT *, greatest(0, least(1, (answered - low) / (high - low))) AS weight,
        low < answered + 0.05 AND high > answered - 0.05 AS is_near
    FROM ranked, (SELECT tenths / 10 AS answered FROM range(1, 11) shares(tenths))
    WHERE answered * size >= 10 OR answered = 1
),
clusters AS (
    SELECT part, number, answered, cluster_id, count(*) AS n, sum(weight) AS kept,
        sum(weight * positive::INTEGER) AS hits, min(value) FILTER (weight > 1e-9) AS least_value,
        count_if(is_near) AS near, count_if(is_near AND positive) AS near_hits
    FROM weighed GROUP BY ALL
),
-- Without a cluster, other documents cross the threshold. They have the accuracy at its edge.
edges AS (
    SELECT part, number, answered, sum(near_hits) / sum(near) AS edge FROM clusters GROUP BY ALL
),
estimates AS (
    SELECT part, number, answered, min(least_value) AS least_value,
        struct_update(share(
            hits - edge * (kept - answered * n), answered * n,
            enough := least(sum(hits), sum(kept - hits)) > 2.999
        ), value := sum(hits) / sum(kept)) AS accuracy
    FROM clusters JOIN edges USING (part, number, answered) GROUP BY part, number, answered
)
SELECT *, stratum.partner AS versus, if(familiar = 'high', 1, -1) * least_value AS threshold,
    doubt AS warning
FROM strata LEFT JOIN estimates USING (part) LEFT JOIN score_names() USING (number)
ORDER BY stratum, number, answered
