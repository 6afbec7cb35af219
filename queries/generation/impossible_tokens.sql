-- Question: How often does each sampler draw a token that the judge rules out?
-- Grain: generated run and judge
-- Reading: A token is impossible if the judge gives it exactly 0, so this needs a known truth as the
--   judge. A perfect model draws none. valid is the share of samples without any. before_first is the
--   rate up to and including a sample's first impossible token, and after_first the rate after it.
--   rise is the second less the first. It is positive also where some prompts are merely harder than
--   others. null_rise is what it would be with each sample's tokens shuffled, which keeps that cause
--   and removes any order. The verdict needs both rise and rise − null_rise to be clearly on its side.
--   A rate that grows with the position also gives that verdict.
-- Formula: share is the mean of [q = 0] over the drawn tokens.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, sampler_entropy, share, ci_low, ci_high, valid, before_first, after_first
-- Chart: y=share x=sampler_entropy series=rule baseline=temperature facet=setup tag=setting where=has_zeros
--   null=0 null_label="a perfect model"
--   y_label="share of impossible tokens" x_label="sampler's entropy, nats"
-- Section: 16.15 Generated text
CREATE MACRO impossible_tokens(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH texts AS (FROM _texts(runs) WHERE role = 'generated'),
judged AS (
    SELECT run, _partner, doc, pos, sampler_entropy, is_impossible,
        coalesce(pos > min(pos) FILTER (is_impossible) OVER w, false) AS is_later,
        count(*) OVER w AS length, count(*) FILTER (is_impossible) OVER w AS faults, row_number() OVER (w ORDER BY pos) - 1 AS earlier
    FROM _judged_tokens(runs) SEMI JOIN texts USING (run) WINDOW w AS (PARTITION BY run, judge_run, doc)
),
samples AS (
    SELECT stratum, min(cluster_id) AS cluster_id, count(*) AS n, sum(sampler_entropy) AS entropy, sum(is_impossible::INTEGER) AS wrong,
        count_if(is_later) AS later, count_if(is_later AND is_impossible) AS wrong_later,
        sum(faults / length) AS null_wrong, sum(_any_among(earlier, length, faults)) AS null_later,
        sum(faults / length * _any_among(earlier, length - 1, faults - 1)) AS null_wrong_later
    FROM sliced('judged', NULL, "by", cluster, tests_model := false, "where" := "where") GROUP BY stratum, doc
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS drawn, sum((wrong = 0)::INTEGER) AS clean,
        sum(COLUMNS(['n', 'entropy', 'wrong', 'later', 'wrong_later', 'null_wrong', 'null_later', 'null_wrong_later']))
    FROM samples GROUP BY stratum, cluster_id
),
rates AS (
    SELECT *, (wrong - wrong_later) / nullif(n - later, 0) AS early, wrong_later / nullif(later, 0) AS late,
        null_wrong_later / nullif(null_later, 0) - (null_wrong - null_wrong_later) / nullif(n - null_later, 0) AS shuffled
    FROM _leaving_out('clusters', 'stratum')
),
estimates AS (
    SELECT stratum, _overall(n, left_out)::BIGINT AS tokens, _overall(entropy / n, left_out) AS sampler_entropy,
        _within(_jackknife(wrong / n, left_out), 0, 1) AS rate, _within(_jackknife(clean / drawn, left_out), 0, 1) AS whole,
        _overall(early, left_out) AS before_first, _overall(late, left_out) AS after_first,
        _within(_jackknife(late - early, left_out), -1, 1) AS change, _overall(shuffled, left_out) AS null_rise,
        _jackknife(late - early - shuffled, left_out) AS beyond_null
    FROM rates GROUP BY stratum
)
SELECT run, judge, sampler, tokens, sampler_entropy, rate.value AS share, rate.se, rate.ci_low, rate.ci_high,
    whole.value AS valid, whole.se AS valid_se, whole.ci_low AS valid_ci_low, whole.ci_high AS valid_ci_high, before_first, after_first,
    change.value AS rise, change.se AS rise_se, change.ci_low AS rise_ci_low, change.ci_high AS rise_ci_high,
    null_rise, _verdict_beyond_null(change, beyond_null, 'rises', 'falls') AS verdict,
    rule, setting, concat(setup, ': ' || stratum.subset) AS setup, judge_run, stratum.in_blocks,
    bool_or(rate.value > 0) OVER (PARTITION BY experiment, stratum.subset) AS has_zeros,
    _warnings(doubt, stratum.warning) AS warning, stratum.subset, experiment
FROM estimates JOIN texts ON _is_about(stratum, run, judge_run)
ORDER BY texts.setup, experiment, stratum.place, temperature IS NULL, rule, sampler_entropy, run;
