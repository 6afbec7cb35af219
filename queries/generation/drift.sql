-- Question: How do entropy and the judge's loss move along a sample?
-- Grain: generated run or real continuations, judge, and band of positions
-- Reading: entropy is the model's own, before the sampler. tail_share is the share of tokens that
--   the model gave a probability under the split. Real text shows what a longer context does by
--   itself. Later bands hold only the samples that have not ended.
-- Needs: generated text (rows in steps)
-- Parameter band: The positions in a band.
-- Parameter split: The probability under which the tail begins.
-- Table: run, judge, subset, pos_low, pos_high, tokens, entropy, ci_low, ci_high, judge_loss, excess, tail_share
-- Chart: y=entropy x=pos_low x_label="position in the sample" y_label="the model's entropy, nats"
-- Chart: y=judge_loss x=pos_low x_label="position in the sample" y_label="judge's loss, nats per token"
-- Chart: y=tail_share x=pos_low x_label="position in the sample" y_label="share of tail tokens"
-- Section: 19.1 Do errors feed on themselves
CREATE MACRO drift(runs := NULL, band := 16, split := 1e-3, "by" := NULL, cluster := NULL) AS TABLE
WITH judged AS (FROM _judged_tokens(runs) WHERE _require_count(band, 'band', 1000000) AND _require_split(split)),
clusters AS (
    SELECT run, judge_run, subset, in_blocks, warning, unit, pos - pos % band::INTEGER AS pos_low,
        max(pos) AS last_pos, count(*) AS n, sum(entropy) AS entropy, sum(sampler_entropy) AS after,
        sum(judge_loss) AS loss, sum(excess) AS extra, count_if(_in_tail(gold_prob, gold_rank, split)) AS tails
    FROM _by_prompt('judged', NULL, "by", cluster, only_generated := true) GROUP BY ALL
),
estimates AS (
    SELECT run, judge_run, subset, in_blocks, warning, pos_low, max(last_pos) AS pos_high,
        sum(n)::BIGINT AS tokens, sum(after) / sum(n) AS sampler_entropy, _ratio(entropy, n) AS spread,
        _ratio(loss, n) AS judged_loss, _ratio(extra, n) AS extra_loss, _ratio(tails, n) AS share
    FROM clusters GROUP BY run, judge_run, subset, in_blocks, warning, pos_low
)
SELECT e.run, judge, sampler, pos_low, pos_high, tokens, unnest(_main(spread, 'entropy')), sampler_entropy,
    unnest(_further(judged_loss, 'judge_loss')), unnest(_further(extra_loss, 'excess')),
    unnest(_further(share, 'tail_share')), e.judge_run, in_blocks, _warnings(doubt, warning) AS warning, subset
FROM estimates e JOIN _texts(runs) t ON t.run = e.run AND t.judge_run IS NOT DISTINCT FROM e.judge_run
ORDER BY e.run, judge, subset, pos_low;
