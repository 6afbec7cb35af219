-- Question: How well does each score tell two classes of documents apart?
-- Grain: run and score
-- Reading: auc is the chance that the model finds a positive document more familiar than a negative
--   one, so 0.5 is chance. tpr_at_1 is the share of the positives that is caught while at most 1%
--   of the negatives are, and tpr_at_5 is the same at 5%. They need 100 and 20 negatives. A
--   document is caught if its score is at the threshold, or beyond it on the side that familiar
--   names. The score length is a control: if it separates the classes, they differ in more than
--   what the model knows. document_scores defines the scores.
-- Formula: auc is the share of the pairs of a positive and a negative in which the positive is the
--   more familiar, with a tie counting half.
-- Note: An auc over 0.5 means that the model finds the positives more familiar. With
--   baseline_score, auc and the two rates are differences from that score's.
-- Parameter baseline_score = NULL: A score to subtract. Each estimate becomes a paired difference
--   from that score's, in the same run.
-- Check baseline_score: one of logprob, zlib, log_rank, entropy, min_k_prob, min_k,
--   fast_detect_gpt, reference, binoculars or length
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
--   tailwh query separation -p label=label
-- Imported: yes
-- Output columns: run, subset, versus, score, positives, negatives, auc ± se, tpr_at_1 ±,
--   tpr_at_5 ±, threshold_at_1, threshold_at_5, familiar, baseline_score, warning
-- Row keys: score
-- Table: run, subset, versus, score, baseline_score, positives, negatives, auc, ci_low, ci_high,
--   tpr_at_1, tpr_at_5
-- Chart: y=auc y_label=AUC series=score facet="concat('against ' || versus)"
--   null="if(baseline_score IS NULL, 0.5, 0)"
-- Chart: y=tpr_at_5 y_label="true positives at 5% of false ones" series=score
--   facet="concat('against ' || versus)" null="if(baseline_score IS NULL, 0.05, 0)"
-- Section: 9.8 Scores that separate
WITH classes AS (FROM ref(
    'document_classes', label := $label, positive := $positive, reference := $reference, k := $k,
    field := $field, pattern := $pattern, grades := $grades
)),
members AS (FROM classed('classes', of_runs := $label IS NULL AND $positive IS NOT NULL)),
strata AS (
    SELECT part, any_value(stratum) AS stratum, any_value(doubt) AS doubt, count(positive) AS size
    FROM members GROUP BY part
),
scores AS (
    SELECT part, cluster_id, positive, unnest(range(1, len(familiarity) + 1))::TINYINT AS number,
        unnest(familiarity) AS value
    FROM members WHERE positive IS NOT NULL
),
-- wins counts the pairs with this document that the positive wins, and own_wins those of them
-- that lie within its cluster. fpr is the share of the negatives that are at least as familiar.
ranked AS (
    SELECT *, if(positive,
            count_if(NOT positive) OVER everyone - count_if(NOT positive) OVER above
                + count_if(NOT positive) OVER tied / 2,
            count_if(positive) OVER above - count_if(positive) OVER tied / 2
        ) AS wins,
        if(positive, 0, count_if(positive) OVER own_above - count_if(positive) OVER own_tied / 2)
            AS own_wins,
        count_if(NOT positive) OVER above / count_if(NOT positive) OVER everyone AS fpr
    FROM scores WHERE NOT isnan(value)
    WINDOW above AS (PARTITION BY part, number ORDER BY value DESC),
        tied AS (above RANGE CURRENT ROW),
        everyone AS (above ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING),
        own_above AS (PARTITION BY part, number, cluster_id ORDER BY value DESC),
        own_tied AS (own_above RANGE CURRENT ROW)
),
rates AS (
    SELECT unnest([
        .0001, .0002, .0005, .001, .002, .005, .01, .02, .05, .1, .2, .3, .4, .5, .6, .7, .8, .9, 1
    ])::DOUBLE AS rate
),
-- The documents of each cluster that are first caught at each rate.
steps AS (
    SELECT part, number, cluster_id,
        list_min(list_filter((SELECT list(rate) FROM rates), lambda r: r >= fpr)) AS first_rate,
        count_if(positive)::INTEGER AS p, count(*)::INTEGER - p AS n,
        min(value) AS least_value,
        sum(wins) FILTER (positive) AS won, sum(wins - own_wins) AS all_won
    FROM ranked GROUP BY ALL
),
clusters AS (
    SELECT part, number, cluster_id, sum(p)::DOUBLE AS p, sum(n)::DOUBLE AS n,
        coalesce(sum(won), 0) AS won, sum(all_won) AS all_won,
        list({rate: first_rate, p: steps.p, n: steps.n}) AS by_rate
    FROM steps GROUP BY ALL
),
totals AS (
    SELECT part, number, sum(p)::BIGINT AS positives, sum(n)::BIGINT AS negatives,
        sum(won) AS pairs_won
    FROM clusters GROUP BY ALL
),
-- Without a cluster, every pair goes in which it has a document.
left_out AS (
    SELECT part, number, NULL AS cluster_id, pairs_won / nullif(positives * negatives, 0) AS auc
    FROM totals
    UNION ALL
    SELECT part, number, cluster_id,
        (pairs_won - all_won) / nullif((positives - p) * (negatives - n), 0)
    FROM clusters JOIN totals USING (part, number)
),
areas AS (SELECT part, number, jackknife(auc, 0, 1) AS auc FROM left_out GROUP BY part, number),
caught AS (
    SELECT part, number, rate, cluster_id, p, n,
        list_sum([if(step.rate <= rate, step.p, 0) FOR step IN by_rate]) AS hits,
        list_sum([if(step.rate <= rate, step.n, 0) FOR step IN by_rate]) AS alarms
    FROM clusters, rates
),
points AS (
    SELECT part, number, rate, min(least_value) FILTER (first_rate <= rate) AS threshold,
        sum(if(first_rate <= rate, p, 0)) / sum(p) AS tpr,
        sum(if(first_rate <= rate, n, 0)) / sum(n) AS fpr
    FROM (
        SELECT part, number, first_rate, sum(p) AS p, sum(n) AS n, min(least_value) AS least_value
        FROM steps GROUP BY ALL
    ), rates GROUP BY ALL
),
-- The threshold is itself estimated from the negatives. Its error reaches the rate through the
-- curve's slope, which is taken between the neighbouring points, on the scale of √fpr.
-- With under 20 false alarms that slope can be far too small by chance. It is then taken to be at
-- least about that of two normal distributions.
slopes AS (
    SELECT *, (tpr * positives + samples) / (positives + 2 * samples) AS smoothed, greatest(0,
        (last(tpr) OVER around - first(tpr) OVER around) / (2 * sqrt(rate))
            / nullif(sqrt(last(fpr) OVER around) - sqrt(first(fpr) OVER around), 0),
        CASE WHEN rate < 0.5 AND rate * negatives / samples < 20
            THEN (smoothed * (1 - smoothed) / (rate * (1 - rate))) ^ 0.85 END
    ) AS slope
    FROM points JOIN totals USING (part, number)
    JOIN (SELECT part, stratum.samples FROM strata) USING (part)
    WHERE positives > 0 AND negatives > 0
    WINDOW around AS (
        PARTITION BY part, number ORDER BY rate ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING
    )
),
rated AS (
    SELECT part, number, rate, threshold, struct_update(
        estimate(
            hits - slope * positives / negatives * (alarms - fpr * n), p, 0, 1, enough := rate < 1,
            -- Where none or all are caught, the clusters agree, but the rate is not certain.
            least_error := 1.5 * samples / positives
        ),
        value := tpr
    ) AS tpr
    FROM caught JOIN slopes USING (part, number, rate) WHERE negatives * rate >= 1 - 1e-9
    GROUP BY part, number, rate, threshold, slopes.tpr, positives, samples
),
curves AS ( -- roc_curve shows all of the points
    SELECT part, number, list({rate: rate, threshold: threshold, tpr: tpr}) AS curve,
        any_value(tpr) FILTER (rate = 0.01) AS tpr_at_1,
        any_value(tpr) FILTER (rate = 0.05) AS tpr_at_5,
        any_value(threshold) FILTER (rate = 0.01) AS at_1,
        any_value(threshold) FILTER (rate = 0.05) AS at_5
    FROM rated GROUP BY part, number
),
results AS (
    SELECT *, if(familiar = 'high', 1, -1) AS sign
    FROM strata LEFT JOIN totals USING (part) LEFT JOIN score_names() USING (number)
    LEFT JOIN areas USING (part, number) LEFT JOIN curves USING (part, number)
),
differences AS (
    SELECT a.* REPLACE (
        paired_difference(a.auc, b.auc, may_agree := a.score = b.score) AS auc,
        paired_difference(a.tpr_at_1, b.tpr_at_1, may_agree := a.score = b.score) AS tpr_at_1,
        paired_difference(a.tpr_at_5, b.tpr_at_5, may_agree := a.score = b.score) AS tpr_at_5
    )
    FROM results a LEFT JOIN results b ON a.part = b.part AND b.score = $baseline_score
),
-- With a baseline run as well, the estimates would be differences of differences.
compared AS (FROM query_table(CASE
    WHEN $baseline_score IS NULL THEN 'results'
    WHEN $baseline IS NULL THEN 'differences'
    ELSE error('Give either baseline, which is a run, or baseline_score.')
END))
SELECT *, stratum.partner AS versus, sign * at_1 AS threshold_at_1, sign * at_5 AS threshold_at_5,
    $baseline_score::VARCHAR AS baseline_score, concat_ws(' ', doubt,
        CASE WHEN positives = 0 OR negatives = 0
            THEN 'where a row has only one class, it has no estimates.' END,
        CASE WHEN negatives = 0 AND versus IS NOT NULL AND $baseline IS NOT NULL THEN
            'With a baseline, choose all four runs, and let positive match a run of each model.'
        END,
        CASE WHEN positives + negatives < size THEN format(
            '{} rests on only {} of the {} documents of {}, since the others have no such score.',
            score, positives + negatives, size, stratum.run
        ) END
    ) AS warning
FROM compared ORDER BY stratum, number
