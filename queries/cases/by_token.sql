-- Question: Which tokens cost the most, and does the model expect them as often as they come?
-- Grain: run and token
-- Reading: The tokens with the largest share of the loss. gap compares shares as in
--   tail_calibration, so a negative one means that the model expects the token too seldom.
--   gap_contribution is the token's part of the simpson gap in gold_vs_expected. It is not 0 even
--   for a perfect model, so read it against control_contribution.
-- Note: gap is the sampled share − the real one: below 0, the model expects the token too seldom.
-- Parameter top: How many tokens per run.
-- Table: run, subset, token, loss_share, loss, gold_count, model_count, gap, ci_low, ci_high
-- Section: 9.4 Overconfidence
CREATE MACRO by_token(runs := NULL, top := 25, "by" := NULL, cluster := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('tokens', runs, "by", cluster) WHERE gold_logprob IS NOT NULL
),
costs AS (
    SELECT run, subset, token_id, any_value(token) AS token, -avg(gold_logprob) AS loss,
        sum(gold_logprob) / sum(sum(gold_logprob)) OVER (PARTITION BY run, subset) AS loss_share,
        sum(gold_prob - simpson) AS gold
    FROM known WHERE _require_count(top, 'top', 1000)
    GROUP BY run, subset, token_id
    QUALIFY row_number() OVER (PARTITION BY run, subset ORDER BY sum(gold_logprob), token_id) <= top
),
counts AS (
    SELECT t.run, unnest(_about(t.subset, in_blocks, warning)), _cell, false AS is_exact, g.token_id AS gold_slice,
        s.token_id AS model_slice, count(*) AS n, sum(sample_prob - simpson) AS sampled
    FROM known t
    LEFT JOIN costs g ON g.run = t.run AND g.token_id = t.token_id
        AND g.subset IS NOT DISTINCT FROM t.subset
    LEFT JOIN costs s ON s.run = t.run AND s.token_id = t.sample_id
        AND s.subset IS NOT DISTINCT FROM t.subset
    GROUP BY t.run, _cell, gold_slice, model_slice
),
no_masses AS (SELECT run, _cell, gold_slice AS slice, 0 AS mass FROM counts LIMIT 0),
controls AS (
    SELECT _join_key(run, subset) AS part, model_slice AS slice, sum(sampled) AS sampled
    FROM counts GROUP BY ALL
)
SELECT slices.run, token_id, token, loss_share, loss, gold / tokens AS gap_contribution,
    coalesce(sampled, 0) / tokens AS control_contribution, slices.* EXCLUDE (run, slice, part, exact)
FROM (SELECT *, _join_key(run, subset) AS part FROM _slices('counts', 'no_masses')) slices
JOIN (SELECT *, _join_key(run, subset) AS part, token_id AS slice FROM costs) USING (part, slice)
LEFT JOIN controls USING (part, slice)
ORDER BY slices.run, slices.subset, loss_share DESC, token_id;
