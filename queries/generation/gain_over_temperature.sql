-- Question: Does a rule help beyond lowering the entropy?
-- Grain: generated run and judge, for samplers other than plain temperature
-- Reading: gain is the judge's loss that plain temperature has at the same entropy, less the rule's
--   own, in nats per token. Positive favours the rule. Temperature's value is read off a curve
--   through the nearest three of its runs, among which pure and greedy count. It is never
--   extrapolated. The interval is paired by prompt. null_gain is the gain with the model as its own
--   judge, which is what a perfect model would get. It is negative for every rule. So a verdict needs
--   both gain and gain − null_gain to be clearly on its side.
-- Formula: gain is temperature's excess at the rule's entropy, less the rule's excess. At equal
--   entropy the samplers' own losses agree on average, so that is the difference in the judge's
--   loss, with far less noise.
-- Needs: generated text (rows in steps)
-- Table: run, judge, subset, sampler_entropy, gain, ci_low, ci_high, null_gain, verdict
-- Chart: y=gain series=sampler facet=setup null=0 control=null_gain control_label="a perfect model"
--   y_label="gain over temperature, nats per token"
-- Section: 16.2 Generated text
CREATE MACRO gain_over_temperature(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH samples AS (FROM _judged_samples(runs, "by", cluster, "where")),
by_prompt AS (
    SELECT stratum, t.*, prompt, sum(n) AS n, sum(entropy) AS entropy
    FROM samples JOIN _texts(runs) t ON _is_about(stratum, t.run, t.judge_run) WHERE role = 'generated' GROUP BY ALL
),
rules AS (
    SELECT * EXCLUDE (prompt, n, entropy), sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS sampler_entropy
    FROM by_prompt WHERE temperature IS NULL GROUP BY ALL
),
-- One run for each temperature, and how far its entropy is from the rule's on the prompts that both have.
candidates AS (
    SELECT r.stratum, c.judge_run AS member, c.temperature, least(r.prompts, c.prompts) AS shared, _fitness(r, c) AS fitness,
        sum(c.entropy) / sum(c.n) - sum(r.entropy) / sum(r.n) AS distance
    FROM by_prompt r JOIN by_prompt c USING (experiment, prompt)
    WHERE r.temperature IS NULL AND c.temperature IS NOT NULL AND r.judge_run IS NOT NULL
        AND r.stratum.subset IS NOT DISTINCT FROM c.stratum.subset
    GROUP BY ALL
),
-- A short pilot would leave few prompts to compare on, so it counts only where no longer run can serve.
usable AS (
    FROM (FROM candidates QUALIFY row_number() OVER (PARTITION BY stratum, temperature ORDER BY fitness) = 1)
    WINDOW w AS (PARTITION BY stratum)
    QUALIFY shared >= max(shared) FILTER (distance < 0) OVER w OR shared >= max(shared) FILTER (distance >= 0) OVER w
),
sides AS (
    SELECT *, row_number() OVER (PARTITION BY stratum, distance < 0 ORDER BY abs(distance), temperature) = 1 AS is_nearest
    FROM (FROM usable QUALIFY row_number() OVER (PARTITION BY stratum, round(distance, 6) ORDER BY fitness) = 1)
),
-- The neighbour on each side, and the next nearest.
curve AS (
    FROM sides WINDOW w AS (PARTITION BY stratum)
    QUALIFY count_if(is_nearest) OVER w = 2 AND row_number() OVER (w ORDER BY NOT is_nearest, abs(distance)) <= 3
),
members AS (SELECT stratum, 'curve' AS versus, member FROM curve UNION SELECT stratum, 'curve', stratum.partner FROM curve),
points AS (
    SELECT stratum, in_blocks, left_out, any_value({x: entropy, y: excess, null_y: null_excess}) FILTER (is_own) AS rule,
        list({x: entropy, y: excess}) FILTER (NOT is_own) AS judged, list({x: entropy, y: null_excess}) FILTER (NOT is_own) AS own
    FROM _paired_means('samples', 'members', cluster) GROUP BY ALL
),
gains AS (SELECT *, _through(judged, rule.x) - rule.y AS gain, _through(own, rule.x) - rule.null_y AS null_gain FROM points),
estimates AS (
    SELECT stratum, in_blocks, _unbounded(_jackknife(gain, left_out)) AS gained, _jackknife(null_gain, left_out) AS by_itself,
        _jackknife(gain - null_gain, left_out) AS beyond_null
    FROM gains GROUP BY stratum, in_blocks
)
SELECT run, judge, sampler, tokens, sampler_entropy, gained.value AS gain, gained.se, gained.ci_low, gained.ci_high,
    _verdict_beyond_null(gained, beyond_null, 'better', 'worse') AS verdict, concat(setup, ': ' || stratum.subset) AS setup,
    judge_run, coalesce(in_blocks, stratum.in_blocks) AS in_blocks,
    _warnings(_warnings(doubt, stratum.warning), CASE WHEN gained IS NULL AND judge IS NOT NULL THEN
        format('{} needs runs of plain temperature with both more and less entropy than it has.', run)
    END) AS warning, stratum.subset, by_itself.value AS null_gain, experiment
FROM rules LEFT JOIN estimates USING (stratum) ORDER BY rules.setup, experiment, stratum.place, sampler, run;
