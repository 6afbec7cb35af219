-- Question: Which documents do the gap and the loss come from?
-- Grain: run and document
-- Reading: gap is the mean of g − Σp². Intervals rest on the document's blocks of 512 tokens, so
--   a short one has none.
-- Table: run, doc, tokens, loss, gap, ci_low, ci_high, control_gap, opening
-- Chart: y=gap y_label="gold − expected probability" x=loss x_label="the document's loss (nats)"
--   null=0 style=scatter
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
SELECT run, doc, tokens, unnest(_main(seen, 'gap')), unnest(_further(control, 'control_gap')),
    unnest(_further(nats, 'loss')), opening
FROM estimates LEFT JOIN openings USING (run, doc) ORDER BY run, doc;
