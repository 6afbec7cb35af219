-- Question: Which part of the model's error spoils its samples?
-- Grain: arm and judge
-- Reading: Each oracle arm samples from the model with one part taken from the oracle. excess is the
--   judge's loss less the sampler's own, in nats per token, so less entropy alone does not lower it.
--   change is an arm's excess less that of the pure samples, paired by prompt: negative means that
--   the part mattered. The arm oracle is the oracle itself, and epsilon cuts the tail off.
--   That raises even a perfect model's excess, by null_change, and a verdict needs more than that.
-- Formula: change is the mean of the judge's loss less the sampler's, for the arm less for the pure
--   samples.
-- Needs: generated text (rows in steps)
-- Parameter metric: What change is of: loss, or mistakes or impossible as in gain_over_temperature.
-- Table: run, judge, subset, arm, judge_loss, sampler_loss, excess, change, ci_low, ci_high, null_change,
--   verdict
-- Chart: y=change series=label facet=setup null=0 control=null_change control_label="a perfect model"
--   y_label="change from pure samples: {metric}"
-- Section: 18 Too much mass, or the wrong tokens
CREATE MACRO interventions(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL, metric := 'loss') AS TABLE
WITH samples AS (FROM _judged_samples(runs, "by", cluster, "where")),
measured AS (FROM _measured('samples', runs, metric)),
arms AS (SELECT a.* FROM _arms(runs) a, _one_of(metric, 'metric', ['loss', 'mistakes', 'impossible'])),
comparisons AS (SELECT judge_run, versus_judge_run AS versus FROM arms WHERE versus_judge_run IS NOT NULL),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, sum(judge_loss) / sum(n) AS judge_loss, sum(sampler_loss) / sum(n) AS sampler_loss,
        sum(entropy) / sum(n) AS sampler_entropy, _mean(excess, n) AS extra
    FROM _judged_clusters('samples') GROUP BY stratum
)
SELECT run, judge, arm, sampler, e.tokens, judge_loss, sampler_loss, sampler_entropy,
    extra.value AS excess, extra.se AS excess_se, extra.ci_low AS excess_ci_low, extra.ci_high AS excess_ci_high,
    difference.value AS change, difference.se, difference.ci_low, difference.ci_high,
    CASE arm WHEN 'pure' THEN 'base' WHEN 'epsilon' THEN _verdict_beyond_null(difference, beyond_null, 'harms', 'helps')
        ELSE _clear_verdict(difference, 'harms', 'helps') END AS verdict,
    a.versus, CASE WHEN arm = 'oracle' THEN 'the oracle' ELSE sampler END AS label,
    concat(setup, ': ' || e.stratum.subset) AS setup, judge_run, coalesce(d.in_blocks, e.stratum.in_blocks) AS in_blocks,
    _warnings(_warnings(doubt, e.stratum.warning), _zeros_warning(metric, impossible, judge, run)) AS warning, e.stratum.subset,
    if(arm = 'epsilon', null_difference.value, 0) AS null_change, experiment, metric AS "metric"
FROM arms a JOIN estimates e ON _is_about(e.stratum, run, judge_run)
LEFT JOIN _paired_changes('measured', 'comparisons', cluster) d ON d.stratum = e.stratum AND d.versus = a.versus_judge_run
ORDER BY a.setup, a.versus, e.stratum.place,
    list_position(['pure', 'epsilon', 'oracle_mass', 'oracle_tail', 'oracle_head', 'oracle'], arm), split DESC, run;
