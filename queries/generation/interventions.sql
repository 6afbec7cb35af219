-- Question: Which part of the model's error spoils its samples?
-- Grain: arm and judge
-- Reading: Each oracle arm samples from the model with one part taken from the oracle. excess is the
--   judge's loss less the sampler's own, in nats per token, so less entropy alone does not lower it.
--   change is an arm's excess less that of the pure samples, paired by prompt: negative means that
--   the part mattered. The arm oracle is the oracle itself, and epsilon cuts the tail off.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, arm, judge_loss, sampler_loss, excess, change, ci_low, ci_high, verdict
-- Chart: y=change series=label facet=setup null=0 y_label="excess loss against pure, nats per token"
-- Section: 18 Too much mass, or the wrong tokens
CREATE MACRO interventions(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH units AS (FROM _judged_units(runs, "by", cluster)),
arms AS (FROM _arms(runs)),
estimates AS (
    SELECT run, judge_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        sum(judge_loss) / sum(n) AS judge_loss, sum(sampler_loss) / sum(n) AS sampler_loss,
        sum(entropy) / sum(n) AS sampler_entropy, _ratio(excess, n) AS extra
    FROM units GROUP BY run, judge_run, subset, in_blocks, warning
)
SELECT a.run, judge, arm, sampler, e.tokens, judge_loss, sampler_loss, sampler_entropy,
    unnest(_further(extra, 'excess')), unnest(_main(difference, 'change')),
    CASE WHEN arm = 'pure' THEN 'base' ELSE _clear_verdict(difference, 'harms', 'helps') END AS verdict,
    a.versus, CASE WHEN arm = 'oracle' THEN 'the oracle' ELSE sampler END AS label,
    concat(setup, ': ' || e.subset) AS setup, a.judge_run, e.in_blocks, _warnings(doubt, e.warning) AS warning, e.subset
FROM arms a JOIN estimates e ON e.run = a.run AND e.judge_run IS NOT DISTINCT FROM a.judge_run
LEFT JOIN _excess_differences('units', 'arms') d
    ON d.judge_run = a.judge_run AND d.versus = a.versus AND d.subset IS NOT DISTINCT FROM e.subset
ORDER BY a.setup, a.versus, e.subset,
    list_position(['pure', 'epsilon', 'oracle_mass', 'oracle_tail', 'oracle_head', 'oracle'], arm), split DESC, a.run;
