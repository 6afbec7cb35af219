-- The hypotheses that generated text tests. Each estimate is signed so that positive supports.
CREATE MACRO _generation_hypotheses(chosen, fields, cluster_field, condition) AS TABLE
WITH samples AS (FROM _judged_samples(chosen, fields, cluster_field, condition)),
measured AS (FROM _measured('samples', chosen, 'loss')),
arms AS (FROM _arms(chosen) WHERE starts_with(arm, 'oracle_')),
-- Each generated run's oracle has a run of its own on those samples.
oracles AS (SELECT made_from, model_id AS sampler_oracle_id, min(model) AS oracle FROM runs GROUP BY ALL),
named AS (FROM arms a LEFT JOIN oracles o ON o.made_from = a.run AND o.sampler_oracle_id = a.sampler_oracle_id),
comparisons AS (
    SELECT versus_judge_run AS judge_run, judge_run AS versus, run AS versus_run,
        list_position(['oracle_mass', 'oracle_tail', 'oracle_head'], arm) + 1 AS k, judge, oracle, doubt
    FROM named
    UNION ALL SELECT m.judge_run, t.judge_run, t.run, 5, m.judge, m.oracle, m.doubt
    FROM named m JOIN arms t USING (experiment, split, sampler_oracle_id)
    WHERE m.arm = 'oracle_mass' AND t.arm = 'oracle_tail'
    QUALIFY row_number() OVER (PARTITION BY m.run, m.judge_run ORDER BY _fitness(m, t)) = 1
),
found AS (
    SELECT 1 AS k, run, judge_run AS versus, subset, tokens, in_blocks, warning,
        {value: gain, se: se, ci_low: ci_low, ci_high: ci_high, df: NULL::BIGINT} AS bounds,
        CASE verdict WHEN 'better' THEN 'supported' WHEN 'worse' THEN 'refuted' ELSE verdict END AS verdict,
        'gain over temperature; judge ' || judge AS evidence, judge, NULL AS oracle,
        printf(' With the model as its own judge the gain is %.3f.', null_gain) AS remark, null_gain AS null_estimate
    FROM gain_over_temperature(chosen, fields, cluster_field, condition) WHERE judge IS NOT NULL AND NOT contains(sampler, 'oracle')
    UNION ALL SELECT k, stratum.run, versus_run, stratum.subset, tokens, in_blocks, _warnings(doubt, stratum.warning), difference,
        _clear_verdict(difference, 'supported', 'refuted'), format(
            'excess loss: {}; oracle {}, judge {}',
            CASE k WHEN 5 THEN 'oracle_mass − oracle_tail' ELSE 'pure − corrected' END, coalesce(oracle, 'unnamed'), judge
        ), judge, oracle, NULL, 0
    FROM _paired_changes('measured', 'comparisons', cluster_field) d
    JOIN comparisons c ON c.judge_run = d.stratum.partner AND c.versus = d.versus
    UNION ALL SELECT 6, run, judge_run, subset, tokens, in_blocks, warning,
        {value: effect, se: se, ci_low: ci_low, ci_high: ci_high, df: NULL::BIGINT} AS bounds,
        _clear_verdict(bounds, 'supported', 'refuted'), 'excess loss: after tail − after head; judge ' || judge, judge, NULL, NULL, 0
    FROM after_tail_tokens(chosen, 8, 1e-3, fields, cluster_field, condition) WHERE metric = 'excess' AND sampler IS NOT NULL
)
SELECT * EXCLUDE (judge, oracle, remark), [
        'Truncation helps beyond lowering entropy', 'Correcting the tail''s mass improves samples',
        'Correcting the tail''s tokens improves samples', 'Correcting the head improves samples',
        'The tail''s tokens matter more than its mass', 'A tail token leads to further errors'
    ][k] AS hypothesis,
    coalesce(printf([
        'At the same entropy, plain temperature has %1$s loss than this rule, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the tail''s mass of %3$s, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the tail''s tokens of %3$s, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the head of %3$s, by the judge %2$s.',
        'The tail''s mass from %3$s leaves %1$s excess loss than its tokens do, by the judge %2$s.',
        'The 8 tokens after a tail token have %1$s excess loss than after a head token, by the judge %2$s.'
    ][k], _more_or_less(bounds, 1, '%.3f', ' nats per token'), judge, coalesce(oracle, 'the oracle')) || coalesce(remark, ''),
    'This needs more samples or samplers.') AS explanation
FROM found;
