-- The hypotheses that generated text tests. Each estimate is signed so that positive supports.
CREATE MACRO _generation_hypotheses(chosen, field, cluster_field) AS TABLE
WITH units AS (FROM _judged_units(chosen, field, cluster_field)),
arms AS (FROM _arms(chosen) WHERE starts_with(arm, 'oracle_')),
oracles AS (SELECT model_revision AS sampler_oracle, min(model) AS oracle FROM runs GROUP BY ALL),
comparisons AS (
    SELECT versus AS run, versus_judge_run AS judge_run, run AS versus, judge_run AS versus_judge_run,
        list_position(['oracle_mass', 'oracle_tail', 'oracle_head'], arm) + 1 AS k, judge, sampler_oracle, doubt
    FROM arms
    UNION ALL SELECT m.run, m.judge_run, t.run, t.judge_run, 5, m.judge, sampler_oracle, m.doubt
    FROM arms m JOIN arms t USING (experiment, split, sampler_oracle)
    WHERE m.arm = 'oracle_mass' AND t.arm = 'oracle_tail'
),
found AS (
    SELECT 1 AS k, run, judge_run AS versus, subset, tokens, in_blocks, warning,
        {value: gain, se: se, ci_low: ci_low, ci_high: ci_high, df: NULL::BIGINT} AS bounds,
        'gain over temperature; judge ' || judge AS evidence, judge, NULL AS oracle
    FROM gain_over_temperature(chosen, field, cluster_field) WHERE judge IS NOT NULL AND NOT contains(sampler, 'oracle')
    UNION ALL SELECT k, run, versus, subset, tokens, in_blocks, _warnings(doubt, warning), difference, format(
        'excess loss: {}; oracle {}, judge {}',
        CASE k WHEN 5 THEN 'oracle_mass − oracle_tail' ELSE 'pure − corrected' END, oracle, judge
    ), judge, oracle
    FROM _excess_differences('units', 'comparisons') JOIN comparisons USING (run, judge_run, versus)
    LEFT JOIN oracles USING (sampler_oracle)
    UNION ALL SELECT 6, run, judge_run, subset, tokens, in_blocks, warning,
        {value: effect, se: se, ci_low: ci_low, ci_high: ci_high, df: NULL::BIGINT},
        'excess loss: after tail − after head; judge ' || judge, judge, NULL
    FROM after_tail_tokens(chosen, 8, 1e-3, field, cluster_field) WHERE metric = 'excess' AND sampler IS NOT NULL
)
SELECT * EXCLUDE (judge, oracle), [
        'Truncation helps beyond lowering entropy', 'Correcting the tail''s mass improves samples',
        'Correcting the tail''s tokens improves samples', 'Correcting the head improves samples',
        'The tail''s tokens matter more than its mass', 'A tail token leads to further errors'
    ][k] AS hypothesis, _clear_verdict(bounds, 'supported', 'refuted') AS verdict,
    coalesce(printf([
        'At the same entropy, plain temperature has %1$s loss than this rule, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the tail''s mass of %3$s, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the tail''s tokens of %3$s, by the judge %2$s.',
        'Pure samples have %1$s excess loss than those with the head of %3$s, by the judge %2$s.',
        'The tail''s mass from %3$s leaves %1$s excess loss than its tokens do, by the judge %2$s.',
        'The 8 tokens after a tail token have %1$s excess loss than after a head token, by the judge %2$s.'
    ][k], _more_or_less(bounds, 1, '%.3f', ' nats per token'), judge, coalesce(oracle, 'the oracle')),
    'This needs more samples or samplers.') AS explanation
FROM found;
