-- Question: How do entropy and the judge's loss move along a sample?
-- Grain: generated run or real continuations, judge, and band of positions
-- Reading: entropy is the model's own, before the sampler. tail_share is the share of tokens that
--   the model gave a probability under the split. Real text shows what a longer context does by
--   itself. Later bands hold only the samples that have not ended.
-- Formula: Means within the band: of H, of the judge's −ln probability, and of that less the
--   sampler's.
-- Needs: generated text (rows in steps)
-- Parameter band: The positions in a band.
-- Parameter split: The probability under which the tail begins.
-- Table: run, judge, subset, pos_low, pos_high, tokens, entropy, ci_low, ci_high, judge_loss, excess, tail_share
-- Chart: y=entropy x=pos_low x_label="position in the sample" y_label="the model's entropy, nats"
-- Chart: y=judge_loss x=pos_low x_label="position in the sample" y_label="judge's loss, nats per token"
-- Chart: y=tail_share x=pos_low x_label="position in the sample" y_label="share of tail tokens"
-- Section: 19.1 Do errors feed on themselves
CREATE MACRO drift(runs := NULL, band := 16, split := 1e-3, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH judged AS (FROM _judged_tokens(runs) WHERE _require_count(band, 'band', 1000000) AND _require_split(split)),
clusters AS (
    SELECT stratum, cluster_id, pos - pos % band::INTEGER AS pos_low, max(pos) AS last_pos, count(*) AS n,
        sum(entropy) AS entropy, sum(sampler_entropy) AS after, sum(judge_loss) AS loss, sum(excess) AS extra,
        count_if(_in_tail(gold_prob, gold_rank, split)) AS tails
    FROM sliced('judged', NULL, "by", cluster, tests_model := false, "where" := "where") GROUP BY ALL
),
estimates AS (
    SELECT stratum, pos_low, max(last_pos) AS pos_high, sum(n)::BIGINT AS tokens, sum(after) / sum(n) AS sampler_entropy,
        _positive_mean(entropy, n) AS spread, _positive_mean(loss, n) AS lost, _mean(extra, n) AS more, _share(tails, n) AS share
    FROM clusters GROUP BY stratum, pos_low
)
SELECT run, judge, sampler, pos_low, pos_high, tokens, spread.value AS entropy, spread.se, spread.ci_low, spread.ci_high, sampler_entropy,
    lost.value AS judge_loss, lost.se AS judge_loss_se,
    lost.ci_low AS judge_loss_ci_low, lost.ci_high AS judge_loss_ci_high,
    more.value AS excess, more.se AS excess_se, more.ci_low AS excess_ci_low, more.ci_high AS excess_ci_high,
    share.value AS tail_share, share.se AS tail_share_se,
    share.ci_low AS tail_share_ci_low, share.ci_high AS tail_share_ci_high,
    judge_run, stratum.in_blocks, _warnings(doubt, stratum.warning) AS warning, stratum.subset
FROM estimates JOIN _texts(runs) ON _is_about(stratum, run, judge_run) ORDER BY run, judge, stratum, pos_low;
