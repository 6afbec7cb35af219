-- Question: Which tokens of the vocabulary account for most of the loss?
-- Grain: run and token
-- Reading: Each row sums up all occurrences of one token. loss_share is the token's share of the
--   whole loss, and loss is its mean surprisal. gold_count is how often the token came in the text.
--   model_count is how often it came among the model's own draws, of which there is one at each
--   position.
-- Formula: loss_share is the token's part of Σ −ln g. gap is its share of the control tokens minus
--   its share of the gold tokens. gap_contribution is its part of the simpson gap in
--   gold_vs_expected. That part is not 0 even for a perfect model, so compare it with
--   control_contribution.
-- Note: gap is the token's share of the model's draws minus its share of the text. Above 0 the
--   model expects the token too often, and below 0 too seldom.
-- Parameter top = 25: How many tokens to list for each run.
-- Check top: a whole number from 1 to 1000
-- Output columns: run, token_id, token, loss_share, loss, gap_contribution, control_contribution,
--   tokens, gold_count, model_count, gold_share, model_share, gap ± se, in_blocks, warning, subset
-- Row keys: token_id, token
-- Subtracted too: loss_share, loss, gap_contribution, control_contribution, gold_share, model_share
-- Table: run, subset, token, loss_share, loss, gold_count, model_count, gap, ci_low, ci_high
-- Section: 9.4 Overconfidence
WITH known AS NOT MATERIALIZED (
    SELECT *, stratum.copy_for FROM sliced('tokens') WHERE gold_logprob + simpson IS NOT NULL
),
costs AS (
    SELECT run, subset, copy_for, token_id, any_value(token) AS token, -avg(gold_logprob) AS loss,
        -sum(gold_logprob) AS nats, sum(gold_prob - simpson) AS gold,
        nullif(sum(gold_logprob) / sum(sum(gold_logprob)) OVER w, 'nan'::DOUBLE) AS loss_share
    FROM known GROUP BY run, subset, copy_for, token_id
    WINDOW w AS (PARTITION BY run, subset, copy_for)
),
costliest AS (
    FROM costs WHERE copy_for IS NULL
    QUALIFY row_number() OVER (PARTITION BY run, subset ORDER BY nats DESC, token_id) <= $top
),
listed AS ( -- a baseline lists the tokens of the run that it is subtracted from
    FROM costs c SEMI JOIN costliest top ON top.run = coalesce(c.copy_for, c.run)
        AND top.subset IS NOT DISTINCT FROM c.subset AND top.token_id = c.token_id
),
tallies AS (
    SELECT stratum, cluster_id, false AS is_exact, g.token_id AS gold_slice,
        s.token_id AS model_slice, count(*) AS n, sum(sample_prob - simpson) AS sampled
    FROM known t
    LEFT JOIN listed g ON same_subset(g, t) AND g.token_id = t.token_id
    LEFT JOIN listed s ON same_subset(s, t) AND s.token_id = t.sample_id
    GROUP BY ALL
),
no_masses AS (SELECT stratum, cluster_id, gold_slice AS slice, 0 AS mass FROM tallies LIMIT 0),
controls AS (
    SELECT stratum, model_slice AS slice, sum(sampled) AS sampled FROM tallies GROUP BY ALL
)
SELECT *, gold / tokens AS gap_contribution, coalesce(sampled, 0) / tokens AS control_contribution
FROM slice_gaps('tallies', 'no_masses') LEFT JOIN controls USING (stratum, slice)
JOIN listed ON same_subset(listed, stratum) AND token_id = slice
ORDER BY stratum, loss_share DESC, token_id
