-- Question: How good is each sampler's text, for the entropy that it has?
-- Grain: generated run and judge, and the prompts' real continuations
-- Reading: Losses are in nats per generated token, and sums cover the same bytes. Any sampler with
--   less entropy pleases a judge, so a rule is better than temperature only where it lies under
--   temperature's curve. excess is the judge's loss less the sampler's own. Real text has no
--   sampler: its entropy and own loss are the model's.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, tokens, judge_loss, ci_low, ci_high, sampler_entropy, excess, diversity
-- Chart: y=judge_loss x=sampler_entropy series=rule baseline=temperature tag=setting facet=setup y_label="judge's loss, nats per token" x_label="sampler's entropy, nats"
-- Section: 16.1 Generated text
CREATE MACRO generation_quality(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH estimates AS (
    SELECT run, judge_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(judge_loss, n) AS judged, _ratio(entropy, n) AS spread, _ratio(excess, n) AS extra,
        sum(sampler_loss) / sum(n) AS sampler_loss
    FROM _judged_units(runs, "by", cluster) GROUP BY run, judge_run, subset, in_blocks, warning
),
-- A class of tokens has no repetition of its own.
varied AS (SELECT run, subset, diversity FROM _repetition(NULL, CASE WHEN _class_named("by") IS NULL THEN "by" END, NULL, true))
SELECT e.run, judge, sampler, tokens, unnest(_main(judged, 'judge_loss')),
    unnest(_further(spread, 'sampler_entropy')), sampler_loss, unnest(_further(extra, 'excess')), diversity,
    CASE WHEN sampler IS NULL THEN 'real text' WHEN temperature IS NOT NULL THEN 'temperature'
        ELSE regexp_replace(sampler, '=[^,]*$', '') END AS rule,
    coalesce(printf('%g', temperature), regexp_extract(sampler, '=([^,]*)$', 1)) AS setting,
    concat(setup, ': ' || e.subset) AS setup, e.judge_run, in_blocks, _warnings(doubt, warning) AS warning, e.subset
FROM estimates e JOIN _texts(runs) t ON t.run = e.run AND t.judge_run IS NOT DISTINCT FROM e.judge_run
LEFT JOIN varied v ON v.run = e.run AND v.subset IS NOT DISTINCT FROM e.subset
ORDER BY t.setup, experiment, e.subset, sampler IS NULL, temperature IS NULL, rule, spread.value, e.run;
