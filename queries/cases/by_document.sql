-- Question: On which documents is the model too sure, or too flat?
-- Grain: run and document
-- Reading: This is the test of gold_vs_expected for each document, beside the document's loss and
--   its opening words. A document's interval treats its blocks of 512 tokens as independent, so a
--   short document has no interval. In JSON Lines output, each line also holds the original record.
--   To filter a corpus, see document_scores.
-- Formula: Within the document, gap is the mean of g − Σp², and loss is the mean of −ln g.
-- Note: gap is the real tokens' probability minus the probability that the model expects. Above 0
--   the model is too flat, and below 0 it is too sure.
-- Imported: yes
-- Output columns: run, doc, tokens, gap ± se, control_gap ±, loss ±, opening, warning, subset
-- Row keys: counterpart
-- Sortable by: doc, tokens, loss, gap, control_gap
-- Positional order: runs, by, cluster, sort, limit, where
-- Table: run, subset, doc, tokens, loss, gap, ci_low, ci_high, control_gap, opening
-- Chart: y=gap y_label="gold − expected probability" x=loss x_label="the document's loss (nats)"
--   null=0 style=scatter
WITH blocks AS (
    SELECT stratum, doc, counterpart, pos >> 9 AS cluster_id, count(*) AS n,
        -sum(gold_logprob) AS nats,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL
    GROUP BY stratum, doc, counterpart, pos >> 9
),
estimates AS (
    SELECT stratum, stratum.run, doc, counterpart, sum(n)::BIGINT AS tokens,
        estimate(gold, n, -1, 1) AS gap,
        estimate(sampled, n, -1, 1) AS control_gap, estimate(nats, n, low := 0) AS loss
    FROM blocks GROUP BY stratum, doc, counterpart
)
SELECT *, CASE WHEN $cluster IS NOT NULL
    THEN 'a row is about one document, so cluster does not change its interval.' END AS warning
FROM estimates LEFT JOIN openings() USING (run, doc) ORDER BY run, doc, stratum
