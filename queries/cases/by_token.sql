-- Question: Which tokens cost the most, and does the model expect them as often as they come?
-- Grain: run and token
-- Reading: The tokens with the largest share of the loss. gap compares shares as in
--   tail_calibration, so a negative one means that the model expects the token too seldom.
--   gap_contribution is the token's part of the simpson gap in gold_vs_expected. It is not 0 even
--   for a perfect model, so read it against control_contribution.
-- Parameter top: How many tokens per run.
-- Table: run, token, loss_share, loss, gold_count, model_count, gap, ci_low, ci_high
-- Section: 9.4 Overconfidence
CREATE MACRO by_token(runs := NULL, top := 25) AS TABLE
WITH costs AS (
    SELECT run, token_id, any_value(token) AS token, -avg(gold_logprob) AS loss,
        sum(gold_logprob) / sum(sum(gold_logprob)) OVER (PARTITION BY run) AS loss_share,
        sum(gold_prob - simpson) AS gold
    FROM _tokens WHERE _selected(run, runs) AND _require_count(top, 'top', 1000)
    GROUP BY run, token_id
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY sum(gold_logprob), token_id) <= top
),
counts AS (
    SELECT t.run, in_blocks, cluster, g.token_id AS gold_slice, s.token_id AS model_slice,
        count(*) AS n, sum(sample_prob - simpson) AS sampled
    FROM _tokens t
    LEFT JOIN costs g ON g.run = t.run AND g.token_id = t.token_id
    LEFT JOIN costs s ON s.run = t.run AND s.token_id = t.sample_id
    WHERE _selected(t.run, runs) GROUP BY ALL
),
controls AS (SELECT run, model_slice AS slice, sum(sampled) AS sampled FROM counts GROUP BY ALL)
SELECT run, token_id, token, loss_share, loss, gold / tokens AS gap_contribution,
    coalesce(sampled, 0) / tokens AS control_contribution, slices.* EXCLUDE (run, slice)
FROM _slices('counts') slices
JOIN (SELECT *, token_id AS slice FROM costs) USING (run, slice)
LEFT JOIN controls USING (run, slice)
ORDER BY run, loss_share DESC, token_id;
