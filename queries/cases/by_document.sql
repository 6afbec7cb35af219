-- Question: Which documents do the gap and the loss come from?
-- Grain: run and document
-- Reading: gap is the mean of g − Σp². Intervals rest on the document's blocks of 512 tokens, so
--   a short one has none.
-- Table: run, doc, tokens, loss, gap, ci_low, ci_high, control_gap, opening
CREATE MACRO by_document(runs := NULL) AS TABLE
WITH clusters AS (
    SELECT run, doc, count(*) AS n, -sum(gold_logprob) AS loss,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM _tokens WHERE _selected(run, runs) GROUP BY run, doc, _block_cluster(doc, pos)
),
estimates AS (
    SELECT run, doc, sum(n)::BIGINT AS tokens,
        _ratio(gold, n) AS seen, _ratio(sampled, n) AS control, _ratio(loss, n) AS nats
    FROM clusters GROUP BY run, doc
),
openings AS (SELECT run, doc, left(text, 24) AS opening FROM _documents WHERE _selected(run, runs))
SELECT run, doc, tokens, seen.value AS gap, seen.se, seen.ci_low, seen.ci_high,
    control.value AS control_gap, control.se AS control_gap_se,
    control.ci_low AS control_gap_ci_low, control.ci_high AS control_gap_ci_high,
    nats.value AS loss, nats.se AS loss_se,
    nats.ci_low AS loss_ci_low, nats.ci_high AS loss_ci_high,
    opening
FROM estimates LEFT JOIN openings USING (run, doc) ORDER BY run, doc;
