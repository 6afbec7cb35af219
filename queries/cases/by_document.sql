-- Question: Which documents do the gap and the loss come from?
-- Grain: run and document
-- Reading: gap is the mean of g − Σp². Intervals rest on the document's blocks of 512 tokens, so
--   a short one has none. As JSON Lines, each line is also the original record.
-- Formula: gap is the mean of g − Σp², and loss that of −ln g, within the document.
-- Note: gap is gold − expected probability: above 0 the model is too flat, and below 0 too sure.
-- Parameter sort: A column; with a minus before it, the largest come first.
-- Parameter limit: How many rows per run.
-- Imported: yes
-- Table: run, subset, doc, tokens, loss, gap, ci_low, ci_high, control_gap, opening
-- Chart: y=gap y_label="gold − expected probability" x=loss x_label="the document's loss (nats)"
--   null=0 style=scatter
CREATE MACRO by_document(
    runs := NULL, "by" := NULL, cluster := NULL, sort := 'doc', "limit" := NULL, "where" := NULL
) AS TABLE
WITH blocks AS (
    SELECT stratum, doc, count(*) AS n, -sum(gold_logprob) AS loss,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob IS NOT NULL
    GROUP BY stratum, doc, _block(doc, pos)
),
estimates AS (
    SELECT stratum, stratum.run, doc, sum(n)::BIGINT AS tokens,
        _share_gap(gold, n) AS seen, _share_gap(sampled, n) AS control, _positive_mean(loss, n) AS nats
    FROM blocks GROUP BY stratum, doc
),
keyed AS (
    SELECT *, _sort_key(
        sort, ['doc', 'tokens', 'loss', 'gap', 'control_gap'], [doc, tokens, nats.value, seen.value, control.value]
    ) AS key
    FROM estimates
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY run ORDER BY key, doc, stratum) AS place
    FROM keyed QUALIFY _within_limit(place, "limit")
),
openings AS (SELECT run, doc, opening FROM _openings_of(runs))
SELECT run, doc, tokens, seen.value AS gap, seen.se, seen.ci_low, seen.ci_high,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    nats.value AS loss, nats.se AS loss_se, nats.ci_low AS loss_ci_low, nats.ci_high AS loss_ci_high,
    opening, _warnings(
        CASE WHEN NOT stratum.testable THEN _gold_warning() END,
        CASE WHEN cluster IS NOT NULL THEN 'a row is about one document, so cluster does not change its interval.' END
    ) AS warning, stratum.subset
FROM ranked LEFT JOIN openings USING (run, doc) ORDER BY run, place;
