-- Question: How good is each sampler's text, for the entropy that it has?
-- Grain: generated run and judge, and the prompts' real continuations
-- Reading: Losses are in nats per generated token, and sums cover the same bytes. Any sampler with
--   less entropy pleases a judge, so compare a rule with temperature's curve. null_loss is the loss with
--   the model as its own judge: there every rule lies above that curve, and so would a perfect model's.
--   excess is the judge's loss less the sampler's own. Real text has no
--   sampler: its entropy and own loss are the model's.
-- Formula: judge_loss is the mean of the judge's −ln probability of the drawn token, and
--   sampler_loss that of the sampler's.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, tokens, judge_loss, ci_low, ci_high, sampler_entropy, excess, diversity
-- Chart: y=judge_loss x=sampler_entropy series=rule baseline=temperature tag=setting facet=setup
--   control=null_loss control_label="judged by itself" y_label="judge's loss, nats per token" x_label="sampler's entropy, nats"
-- Section: 16.1 Generated text
CREATE MACRO generation_quality(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH samples AS (FROM _judged_samples(runs, "by", cluster, "where")),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _positive_mean(judge_loss, n) AS judged, _positive_mean(entropy, n) AS spread,
        _mean(excess, n) AS extra, sum(sampler_loss) / sum(n) AS sampler_loss,
        sum(null_excess + sampler_loss) / sum(n) AS null_loss, sum(impossible)::BIGINT AS impossible_tokens
    FROM _judged_clusters('samples') GROUP BY stratum
),
texts AS (FROM _texts(runs)),
drawn AS (SELECT run, doc, pos, turn, byte_start, byte_end FROM _tokens SEMI JOIN texts USING (run) WHERE generated),
chosen AS NOT MATERIALIZED (FROM sliced('drawn', NULL, "by", tests_model := false, "where" := "where")),
varied AS (SELECT stratum AS its, diversity.value AS diversity FROM _repetition('chosen', NULL, true, only_generated := true))
SELECT run, judge, sampler, tokens, judged.value AS judge_loss, judged.se, judged.ci_low, judged.ci_high,
    spread.value AS sampler_entropy, spread.se AS sampler_entropy_se,
    spread.ci_low AS sampler_entropy_ci_low, spread.ci_high AS sampler_entropy_ci_high, sampler_loss,
    extra.value AS excess, extra.se AS excess_se, extra.ci_low AS excess_ci_low, extra.ci_high AS excess_ci_high, diversity,
    rule, setting,
    concat(setup, ': ' || stratum.subset) AS setup, judge_run, stratum.in_blocks,
    _warnings(doubt, stratum.warning) AS warning, stratum.subset, experiment, null_loss, impossible_tokens
FROM estimates JOIN texts ON _is_about(stratum, run, judge_run) LEFT JOIN varied ON _same_subset(its, stratum)
ORDER BY texts.setup, experiment, stratum.place, role = 'real', temperature IS NULL, rule, spread.value, run;
