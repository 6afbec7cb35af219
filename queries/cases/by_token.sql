-- Question: Which tokens cost the most, and does the model expect them as often as they come?
-- Grain: run and token
-- Reading: The tokens with the largest share of the loss. gap compares shares as in
--   tail_calibration, so a negative one means that the model expects the token too seldom.
--   gap_contribution is the token's part of the simpson gap in gold_vs_expected. It is not 0 even
--   for a perfect model, so read it against control_contribution.
-- Formula: loss_share is the token's part of Σ −ln g. gap is its share of the sampled tokens less
--   its share of the gold ones.
-- Note: gap is the sampled share − the real one: below 0, the model expects the token too seldom.
-- Parameter top: How many tokens per run.
-- Table: run, subset, token, loss_share, loss, gold_count, model_count, gap, ci_low, ci_high
-- Section: 9.4 Overconfidence
CREATE MACRO by_token(runs := NULL, top := 25, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (FROM sliced('tokens', runs, "by", cluster, "where" := "where") WHERE gold_logprob + simpson IS NOT NULL),
costs AS (
    SELECT run, subset, token_id, any_value(token) AS token, -avg(gold_logprob) AS loss, sum(gold_prob - simpson) AS gold,
        nullif(sum(gold_logprob) / sum(sum(gold_logprob)) OVER (PARTITION BY run, subset), 'nan'::DOUBLE) AS loss_share
    FROM known WHERE _require_count(top, 'top', 1000)
    GROUP BY run, subset, token_id
    QUALIFY row_number() OVER (PARTITION BY run, subset ORDER BY sum(gold_logprob), token_id) <= top
),
counts AS (
    SELECT stratum, cluster_id, false AS is_exact, g.token_id AS gold_slice, s.token_id AS model_slice,
        count(*) AS n, sum(sample_prob - simpson) AS sampled
    FROM known t
    LEFT JOIN costs g ON _same_subset(g, t) AND g.token_id = t.token_id
    LEFT JOIN costs s ON _same_subset(s, t) AND s.token_id = t.sample_id
    GROUP BY ALL
),
masses AS (SELECT stratum, cluster_id, gold_slice AS slice, 0 AS mass FROM counts LIMIT 0),
controls AS (SELECT stratum, model_slice AS slice, sum(sampled) AS sampled FROM counts GROUP BY ALL)
SELECT stratum.run, token_id, token, loss_share, loss, gold / tokens AS gap_contribution,
    coalesce(sampled, 0) / tokens AS control_contribution,
    tokens, gold_count, model_count, gold_share, model_share, gap.value AS gap, gap.se, gap.ci_low, gap.ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM _slices('counts', 'masses') LEFT JOIN controls USING (stratum, slice)
JOIN costs ON _same_subset(costs, stratum) AND token_id = slice
ORDER BY stratum, loss_share DESC, token_id;
