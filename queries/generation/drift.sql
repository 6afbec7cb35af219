-- Question: Do samples get worse or more predictable as they get longer?
-- Grain: generated run or real continuations, judge, and band of positions
-- Reading: Each row covers the positions from pos_low to pos_high of the samples. entropy is the
--   model's own uncertainty there, before the sampler acts. judge_loss is the judge's loss on the
--   drawn tokens, and excess is that loss minus the sampler's own. tail_share is the share of drawn
--   tokens that the model found unlikely. Compare with the real continuations, which show what a
--   longer context does by itself. Later rows hold only the samples that have not yet ended.
-- Formula: Within the band, entropy is the mean of H, and judge_loss is the mean of the judge's −ln
--   probability. excess is judge_loss minus the mean of the sampler's −ln probability.
-- Needs: generated text (rows in steps)
-- Parameter band = 16: How many positions each row covers.
-- Check band: a whole number from 1 to 1000000
-- Parameter split = 1e-3: A token with a probability under this counts as unlikely, or in the tail.
-- Check split: above 0 and under 1
-- Output columns: run, judge, sampler, pos_low, pos_high, tokens, entropy ± se, sampler_entropy,
--   judge_loss ±, excess ±, tail_share ±, judge_run, in_blocks, warning, subset
-- Row keys: pos_low
-- Subtracted too: sampler_entropy
-- Table: run, judge, subset, pos_low, pos_high, tokens, entropy, ci_low, ci_high, judge_loss,
--   excess, tail_share
-- Chart: y=entropy x=pos_low x_label="position in the sample" y_label="the model's entropy, nats"
-- Chart: y=judge_loss x=pos_low x_label="position in the sample"
--   y_label="judge's loss, nats per token"
-- Chart: y=tail_share x=pos_low x_label="position in the sample" y_label="share of tail tokens"
-- Section: 19.1 Do errors feed on themselves
WITH texts AS (FROM sample_runs()),
judged AS (FROM judged_tokens('texts')),
clusters AS (
    SELECT stratum, member, pos - pos % $band::INTEGER AS pos_low, cluster_id, count(*) AS n,
        max(pos) AS last_pos, count_if(gold_prob < $split AND gold_rank > 1) AS tails,
        sum(COLUMNS(['entropy', 'sampler_entropy', 'judge_loss', 'excess']))
    FROM sliced('judged', runs := NULL, tests_model := false) GROUP BY ALL
),
bands AS (
    SELECT stratum, member, pos_low, max(last_pos) AS pos_high, sum(n)::BIGINT AS tokens,
        sum(sampler_entropy) / sum(n) AS sampler_entropy, estimate(entropy, n, low := 0) AS entropy,
        estimate(judge_loss, n, low := 0) AS judge_loss, estimate(excess, n) AS excess,
        share(tails, n) AS tail_share
    FROM clusters GROUP BY stratum, member, pos_low
)
SELECT *, doubt AS warning
FROM bands JOIN texts USING (member) ORDER BY run, judge, stratum, pos_low
