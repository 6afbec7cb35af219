-- Question: Which part of the model's error spoils its samples?
-- Grain: arm and judge
-- Reading: This is an experiment, and each of its arms is a sampler. The samplers oracle_mass,
--   oracle_tail and oracle_head each correct one part of the model's distribution, by taking that
--   part from the oracle. The arm oracle draws from the oracle itself, and epsilon cuts the tail
--   off. excess is the judge's loss minus the sampler's own, in nats per token, which less entropy
--   alone does not lower. change is an arm's excess minus that of the pure samples, so a negative
--   change means that the correction helped. Cutting the tail off would raise even a perfect
--   model's excess, by null_change, and a verdict must go beyond that.
-- Formula: change is the mean of the judge's loss minus the sampler's for the arm, minus the same
--   mean for the pure samples. It is paired by prompt.
-- Needs: generated text (rows in steps)
-- Example: tailwh generate --model distilgpt2 --oracle gpt2 --sampler pure --sampler
--   oracle_tail=0.001 && tailwh query interventions
-- Parameter metric = 'loss': What change measures: loss, mistakes or impossible, as in
--   gain_over_temperature.
-- Check metric: one of loss, mistakes or impossible
-- Output columns: run, judge, arm, sampler, tokens, judge_loss, sampler_loss, sampler_entropy,
--   excess ±, change ± se, verdict, versus, label, setup, judge_run, in_blocks, warning, subset,
--   null_change, experiment, metric
-- Row keys: metric
-- Subtracted too: judge_loss, sampler_loss, sampler_entropy, null_change
-- Positional order: runs, by, cluster, where, metric
-- Table: run, judge, subset, arm, judge_loss, sampler_loss, excess, change, ci_low, ci_high,
--   null_change, verdict
-- Chart: y=change series=label facet=setup null=0 control=null_change
--   control_label="a perfect model" y_label="change from pure samples: {metric}"
-- Section: 18 Too much mass, or the wrong tokens
WITH texts AS (FROM sample_runs() WHERE role = 'generated'),
pure AS (FROM texts WHERE temperature = 1),
changed AS (FROM texts WHERE rule IN ('oracle', 'oracle_mass', 'oracle_tail', 'oracle_head')),
tried AS (
    FROM changed UNION ALL
    FROM texts SEMI JOIN changed USING (experiment, threshold) WHERE rule = 'epsilon'
),
-- Each arm is compared with the pure samples of its experiment that fit it best.
based AS (
    SELECT t.*, b.run AS versus, b.member AS base, b.judge_run AS base_judge_run
    FROM tried t LEFT JOIN pure b USING (experiment)
    QUALIFY row_number() OVER (PARTITION BY t.member ORDER BY fitness(t, b)) = 1
),
oracle_itself AS (
    SELECT o.member, 'oracle' AS arm, t.experiment, t.setup, versus, base_judge_run
    FROM based t JOIN pure o ON o.model_id = t.sampler_oracle_id AND o.prompts_id = t.prompts_id
        AND o.judge_id IS NOT DISTINCT FROM t.judge_id
    QUALIFY row_number() OVER (PARTITION BY t.member ORDER BY fitness(t, o)) = 1
),
arms AS (
    SELECT member, rule AS arm, experiment, setup, versus, base_judge_run FROM based
    UNION SELECT base, 'pure', experiment, setup, versus, base_judge_run FROM based
        WHERE versus IS NOT NULL
    UNION FROM oracle_itself
),
in_arms AS (FROM texts SEMI JOIN arms USING (member)),
samples AS (
    SELECT *, entropy AS x, n AS x_n, if($metric = 'mistakes', comparable, n) AS y_n,
        CASE $metric WHEN 'loss' THEN excess WHEN 'mistakes' THEN mistakes ELSE impossible END AS y,
        if($metric = 'loss', null_excess, 0) AS null_y
    FROM judged_samples('in_arms')
),
clusters AS (
    SELECT stratum, member, cluster_id,
        sum(COLUMNS(['n', 'judge_loss', 'sampler_loss', 'entropy', 'excess']))
    FROM samples GROUP BY stratum, member, cluster_id
),
means AS (
    SELECT stratum, member, sum(n)::BIGINT AS tokens, sum(judge_loss) / sum(n) AS judge_loss,
        sum(sampler_loss) / sum(n) AS sampler_loss, sum(entropy) / sum(n) AS sampler_entropy,
        estimate(excess, n) AS excess
    FROM clusters GROUP BY stratum, member
),
comparisons AS (
    SELECT DISTINCT stratum, member, base_judge_run AS versus FROM means JOIN arms USING (member)
    WHERE base_judge_run IS NOT NULL
),
changes AS (FROM paired_changes('samples', 'comparisons'))
SELECT m.* REPLACE (
        struct_update(m.stratum, in_blocks := coalesce(in_blocks, m.stratum.in_blocks)) AS stratum
    ),
    run, judge, arm, sampler, threshold, sampler_oracle_id, change, a.versus, a.experiment,
    $metric AS metric, concat(a.setup, ': ' || m.stratum.subset) AS setup,
    if(arm = 'oracle', 'the oracle', sampler) AS label,
    if(arm = 'epsilon', null_change, 0) AS null_change,
    CASE
        WHEN arm = 'pure' THEN 'base'
        WHEN arm = 'epsilon' AND direction(change) <> direction(beyond_null) THEN 'undecided'
        ELSE ['helps', 'undecided', 'harms'][direction(change) + 2]
    END AS verdict,
    concat_ws(' ', doubt,
        CASE WHEN a.versus IS NULL
            THEN run || ' has no pure samples to be compared with. Add --sampler pure.' END,
        CASE WHEN $metric = 'loss' AND impossible > 0 THEN format(
            '{} rules out {} tokens of {}, so its loss is infinite. Ask with metric=impossible.',
            judge, impossible, run
        ) END
    ) AS warning
FROM arms a JOIN texts USING (member) JOIN means m USING (member)
LEFT JOIN changes c ON c.stratum = m.stratum AND c.versus = base_judge_run
ORDER BY a.setup, a.versus, m.stratum.place, list_position(
    ['pure', 'epsilon', 'oracle_mass', 'oracle_tail', 'oracle_head', 'oracle'], arm
), threshold DESC, run
