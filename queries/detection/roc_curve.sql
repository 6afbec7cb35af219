-- Question: How many positives does each score catch, for each share of false alarms?
-- Grain: run, score and rate of false positives
-- Reading: This is the ROC curve behind separation. tpr is the share of the positives that is
--   caught while at most the share fpr of the negatives is. A score that knows nothing follows the
--   diagonal. The curve begins at the least rate that one negative can show. To see the low rates,
--   which matter most for an accusation, draw it with --log xy.
-- Formula: tpr is the largest true-positive rate among the thresholds whose false-positive rate is
--   at most fpr.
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
--   tailwh query roc_curve -p label=label
-- Imported: yes
-- Output columns: run, subset, versus, score, fpr, tpr ± se, threshold, familiar, warning
-- Row keys: score, fpr
-- Table: run, subset, versus, score, fpr, tpr, ci_low, ci_high, threshold
-- Chart: x=fpr x_label="false-positive rate" y=tpr y_label="true-positive rate" series=score
--   facet="concat('against ' || versus)" baseline=length null=fpr null_label=chance
WITH points AS (
    SELECT stratum, versus, number, score, familiar, sign, warning, unnest(curve) AS point
    FROM ref(
        'separation', label := $label, positive := $positive, reference := $reference, k := $k,
        field := $field, pattern := $pattern, grades := $grades
    )
)
SELECT *, point.rate AS fpr, point.tpr AS tpr, sign * point.threshold AS threshold
FROM points ORDER BY stratum, number, fpr
