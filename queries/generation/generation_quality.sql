-- Question: How good is each sampler's text, for the entropy that it has?
-- Grain: generated run and judge, and the prompts' real continuations
-- Reading: judge_loss is the judge's loss on a sampler's text, in nats per generated token, and
--   lower is better. Any sampler can lower that loss by lowering its own entropy. excess is the
--   judge's loss minus the sampler's own, which less entropy alone does not lower. In the picture
--   of excess, the solid curve runs through the plain temperatures. A rule that lies under it beats
--   the temperature with the same entropy, and that distance is the gain of gain_over_temperature.
--   The rings and the dotted curve show the same with the model as its own judge. A rule's ring
--   tends to lie above the dotted curve, so a rule starts with a handicap. Real text has no
--   sampler, so its entropy and its own loss are the model's. diversity is that of repetition.
-- Formula: judge_loss is the mean of the judge's −ln probability of the drawn token, and
--   sampler_loss is the mean of the sampler's. Both sums cover the same bytes. null_loss is
--   judge_loss with the model as its own judge.
-- Needs: generated text (rows in steps)
-- Output columns: run, judge, sampler, tokens, judge_loss ± se, sampler_entropy ±, sampler_loss,
--   excess ±, diversity, rule, setting, setup, judge_run, in_blocks, warning, subset, experiment,
--   null_loss, impossible_tokens
-- Subtracted too: sampler_loss, diversity, null_loss
-- Table: run, judge, subset, tokens, judge_loss, ci_low, ci_high, sampler_entropy, excess,
--   diversity
-- Chart: y=excess x=sampler_entropy series=rule baseline=temperature tag=setting facet=setup
--   style=curve control="null_loss - sampler_loss" control_label="judged by itself"
--   y_label="excess loss, nats per token" x_label="sampler's entropy, nats"
-- Chart: y=judge_loss x=sampler_entropy series=rule baseline=temperature tag=setting facet=setup
--   style=scatter y_label="judge's loss, nats per token" x_label="sampler's entropy, nats"
-- Section: 16.1 Generated text
WITH texts AS (FROM sample_runs()),
clusters AS (
    SELECT stratum, member, cluster_id, sum(COLUMNS([
        'n', 'judge_loss', 'sampler_loss', 'entropy', 'excess', 'null_excess', 'impossible'
    ]))
    FROM judged_samples('texts') GROUP BY stratum, member, cluster_id
),
means AS (
    SELECT stratum, member, sum(n)::BIGINT AS tokens, sum(impossible)::BIGINT AS impossible_tokens,
        sum(null_excess + sampler_loss) / sum(n) AS null_loss,
        sum(sampler_loss) / sum(n) AS sampler_loss, estimate(judge_loss, n, low := 0) AS judge_loss,
        estimate(entropy, n, low := 0) AS sampler_entropy, estimate(excess, n) AS excess
    FROM clusters GROUP BY stratum, member
),
-- The diversity of `repetition`, for the samples and for their real continuations.
drawn AS (
    SELECT run, doc, pos, turn, byte_start, byte_end
    FROM stored('tokens', runs := NULL) SEMI JOIN texts USING (run) WHERE generated
),
chosen AS NOT MATERIALIZED (
    FROM sliced('drawn', runs := NULL, cluster := NULL, tests_model := false)
),
varied AS (
    SELECT stratum AS its, nullif(
        sum(new2) / sum(n2) * sum(new3) / sum(n3) * sum(new4) / sum(n4), 'nan'::DOUBLE
    ) AS diversity
    FROM word_runs('chosen', runs := NULL) GROUP BY stratum
)
SELECT * REPLACE (concat(setup, ': ' || stratum.subset) AS setup), doubt AS warning
FROM means JOIN texts USING (member) LEFT JOIN varied ON same_subset(its, stratum)
ORDER BY texts.setup, experiment, stratum.place, role = 'real', temperature IS NULL, rule,
    sampler_entropy.value, run
