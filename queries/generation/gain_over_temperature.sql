-- Question: Does a rule help beyond lowering the entropy?
-- Grain: generated run and judge, for samplers other than plain temperature
-- Reading: gain is the judge's loss that plain temperature has at the same entropy, less the rule's
--   own, in nats per token. Positive favours the rule. Temperature's value is read off a curve
--   through the nearest three of its runs, among which pure and greedy count. It is never
--   extrapolated. The interval is paired by prompt.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, sampler_entropy, gain, ci_low, ci_high, verdict
-- Chart: y=gain series=sampler facet=setup null=0 y_label="gain over temperature, nats per token"
-- Section: 16.2 Generated text
CREATE MACRO gain_over_temperature(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH units AS (FROM _judged_units(runs, "by", cluster)),
means AS (
    SELECT u.run, u.judge_run, subset, experiment, temperature, sampler, judge, setup, doubt, in_blocks, warning,
        sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS x
    FROM units u JOIN _texts(runs) t ON t.run = u.run AND t.judge_run IS NOT DISTINCT FROM u.judge_run
    WHERE sampler IS NOT NULL GROUP BY ALL
),
curve AS (
    FROM means WHERE temperature IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY experiment, subset, temperature ORDER BY tokens DESC, run) = 1
),
sides AS (
    SELECT r.judge_run, r.subset, c.judge_run AS point, abs(c.x - r.x) AS distance,
        row_number() OVER (PARTITION BY r.judge_run, r.subset, c.x < r.x ORDER BY distance) = 1 AS nearest
    FROM means r JOIN curve c ON c.experiment = r.experiment AND c.subset IS NOT DISTINCT FROM r.subset
    WHERE r.temperature IS NULL AND r.judge_run IS NOT NULL
),
-- The neighbour on each side, and the next nearest.
chosen AS (
    FROM sides WINDOW w AS (PARTITION BY judge_run, subset)
    QUALIFY count_if(nearest) OVER w = 2 AND row_number() OVER (w ORDER BY NOT nearest, distance) <= 3
),
members AS (
    SELECT judge_run, subset, point FROM chosen UNION SELECT judge_run, subset, judge_run FROM chosen
),
shared AS (
    SELECT m.*, unit, n, entropy, excess
    FROM (SELECT *, count(*) OVER (PARTITION BY judge_run, subset) AS needed FROM members) m
    JOIN units u ON u.judge_run = m.point AND u.subset IS NOT DISTINCT FROM m.subset
    QUALIFY count(*) OVER (PARTITION BY m.judge_run, m.subset, unit) = needed
),
-- At equal entropy the samplers' own losses agree on average, so only the excess differs, and it
-- is far less noisy than the judge's loss.
points AS (
    SELECT judge_run, subset, unit, point = judge_run AS own,
        {x: sum(entropy) OVER w / sum(n) OVER w, y: sum(excess) OVER w / sum(n) OVER w} AS whole,
        {x: _without(sum(entropy) OVER w, entropy, sum(n) OVER w, n),
            y: _without(sum(excess) OVER w, excess, sum(n) OVER w, n)} AS rest
    FROM shared WINDOW w AS (PARTITION BY judge_run, subset, point)
),
left_out AS (
    SELECT judge_run, subset, unit,
        any_value(whole) FILTER (own) AS rule_whole, list(whole) FILTER (NOT own) AS curve_whole,
        any_value(rest) FILTER (own) AS rule_rest, list(rest) FILTER (NOT own) AS curve_rest
    FROM points GROUP BY ALL
),
gains AS (
    SELECT judge_run, subset, _jackknife(any_value(whole), list(rest)) AS gained
    FROM (
        SELECT judge_run, subset, _through(curve_whole, rule_whole.x) - rule_whole.y AS whole,
            _through(curve_rest, rule_rest.x) - rule_rest.y AS rest
        FROM left_out
    )
    GROUP BY judge_run, subset
)
SELECT run, judge, sampler, tokens, x AS sampler_entropy, unnest(_main(gained, 'gain')),
    _clear_verdict(gained, 'better', 'worse') AS verdict, concat(setup, ': ' || m.subset) AS setup,
    m.judge_run, in_blocks, _warnings(_warnings(doubt, warning), CASE WHEN gained IS NULL AND judge IS NOT NULL THEN
        format('{} needs runs of plain temperature with both more and less entropy than it has.', run)
    END) AS warning, m.subset
FROM means m LEFT JOIN gains g ON g.judge_run = m.judge_run AND g.subset IS NOT DISTINCT FROM m.subset
WHERE temperature IS NULL ORDER BY m.setup, m.subset, sampler, run;
