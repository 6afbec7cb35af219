-- Question: Does a truncation rule write better text than a lower temperature?
-- Grain: generated run and judge, for samplers other than plain temperature
-- Reading: Any sampler can improve its samples by taking fewer risks. So each rule is compared with
--   the plain temperature that has the same entropy, or the same diversity. gain is how much better
--   the rule does, and a positive gain favours the rule. null_gain is the gain that the rule would
--   get if the model were perfect. For the judge's loss at equal entropy, it is negative for every
--   rule. The verdict is better only if the gain is clearly above both 0 and null_gain, and worse
--   only if it is clearly below both. You need runs at temperatures on both sides of the rule, and
--   pure and greedy count as temperatures.
-- Formula: Temperature's value is read off a curve through its nearest three runs, and is never
--   extrapolated. For the loss, gain is temperature's excess minus the rule's, in nats per token,
--   where the excess is the judge's loss minus the sampler's own. At equal entropy the samplers'
--   own losses agree on average, so this equals the difference in the judge's loss, with far less
--   noise. null_gain is then the gain with the model as its own judge. The other metrics are
--   differences of shares, with a null_gain of 0. The interval is paired by prompt.
-- Needs: generated text (rows in steps)
-- Parameter metric = 'loss': What is compared. loss is the judge's loss. mistakes counts tokens to
--   which the model gave over ten times the judge's probability. impossible counts tokens that the
--   judge rules out, and valid counts samples without any. correct counts samples with the right
--   answer, and needs no judge.
-- Check metric: one of loss, mistakes, impossible, valid or correct
-- Parameter at = 'entropy': What is held equal. It is entropy, or diversity, which is 1 minus the
--   overlap of sample_diversity. With metric=correct and prompts that have many right answers, use
--   valid_diversity, the effective number of different answers among the right samples. That needs
--   more right samples for each prompt than it has answers.
-- Check at: one of entropy, diversity or valid_diversity
-- Parameter field = 'answer': With metric=correct, the field that holds the right answer, as in
--   graded.
-- Parameter pattern = NULL: With metric=correct, a regular expression that finds the answer, as in
--   graded.
-- Parameter grades = NULL: With metric=correct, a file of your own grades, as in graded.
-- Output columns: run, judge, sampler, tokens, sampler_entropy, gain ± se, verdict, setup,
--   judge_run, in_blocks, warning, subset, null_gain, experiment, metric, at, diversity
-- Subtracted too: sampler_entropy, null_gain, diversity
-- Positional order: runs, by, cluster, where, metric, at, field, pattern, grades
-- Table: run, judge, subset, sampler_entropy, gain, ci_low, ci_high, null_gain, verdict
-- Chart: y=gain series=sampler facet=setup null=0 control=null_gain control_label="a perfect model"
--   y_label="gain over temperature: {metric}"
-- Section: 16.2 Generated text
WITH texts AS (FROM sample_runs(judged := $metric <> 'correct') WHERE role = 'generated'),
-- A whole sample counts with its first block.
blocks AS (
    SELECT *, (pos = min(pos) OVER w)::INTEGER AS opens, sum(impossible) OVER w > 0 AS is_spoilt
    FROM judged_samples('texts', of_documents := $metric IN ('valid', 'correct'))
    WINDOW w AS (PARTITION BY stratum, doc)
),
grades AS NOT MATERIALIZED (
    FROM ref('graded', field := $field, pattern := $pattern, grades := $grades)
    QUALIFY if(
        count(correct) OVER () > 0, true, error(min(warning) FILTER (expected IS NOT NULL) OVER ())
    )
),
no_grades AS (
    SELECT '' AS run, 0 AS doc, true AS correct, false AS cut_off, '' AS vote, '' AS warning
    WHERE false
),
marks AS (
    FROM query_table(CASE WHEN $metric = 'correct' THEN 'grades'
        WHEN $at = 'valid_diversity' THEN error('at=valid_diversity goes with metric=correct.')
        ELSE 'no_grades' END)
),

-- Summed, y / y_n is the metric, of which less is better, and null_y / y_n a perfect model's.
measured AS (
    SELECT b.*, correct, vote, if($metric = 'loss', null_excess, 0) AS null_y,
        CASE $metric
            WHEN 'loss' THEN excess WHEN 'mistakes' THEN mistakes WHEN 'impossible' THEN impossible
            WHEN 'valid' THEN opens * is_spoilt::INTEGER ELSE opens * (NOT correct)::INTEGER
        END AS y,
        CASE WHEN $metric IN ('valid', 'correct') THEN opens
            WHEN $metric = 'mistakes' THEN comparable ELSE n END AS y_n
    FROM blocks b LEFT JOIN marks m ON m.run = b.stratum.run AND m.doc = b.doc
    WHERE $metric <> 'correct' OR correct IS NOT NULL
),
-- Summed, x / x_n is the place along temperature's curve.
at_entropy AS NOT MATERIALIZED (SELECT *, entropy AS x, n AS x_n FROM measured),
wholes AS (
    SELECT stratum, prompt_id, doc, min(cluster_id) AS cluster_id FROM measured GROUP BY ALL
),
at_diversity AS NOT MATERIALIZED (
    SELECT m.*,
        row_number() OVER (PARTITION BY stratum, prompt_id ORDER BY doc, pos) = 1 AS is_first,
        if(is_first, held, 0) AS x_n,
        x_n * (1 - shared / held) AS x
    FROM measured m LEFT JOIN across_samples('wholes', 2) USING (stratum, prompt_id)
),
-- The entropy of the counts themselves would be lower for a sampler with fewer right samples.
-- Grassberger's estimate (2003) removes most of that bias.
right_answers AS (
    SELECT stratum, prompt_id, count(*) AS times,
        coalesce(list_sum([2 / (2 * j + 1) FOR j IN range(times // 2)]), 0) - ln(2) AS log_times
    FROM measured WHERE correct AND opens = 1 GROUP BY stratum, prompt_id, vote
),
entropies AS (
    SELECT stratum, prompt_id, sum(times)::BIGINT AS hits,
        coalesce(list_sum([1 / j FOR j IN range(1, hits)]), 0) - sum(times * log_times) / hits AS h
    FROM right_answers GROUP BY stratum, prompt_id
),
at_valid_diversity AS NOT MATERIALIZED (
    SELECT m.*,
        row_number() OVER (PARTITION BY stratum, prompt_id ORDER BY doc, pos) = 1 AS is_first,
        (is_first AND coalesce(hits, 0) > 1)::INTEGER AS x_n, x_n * coalesce(h, 0) AS x
    FROM measured m LEFT JOIN entropies USING (stratum, prompt_id)
),
samples AS (FROM query_table('at_' || $at)),

-- The runs of plain temperature that make each rule's curve.
by_prompt AS (
    SELECT stratum, t.*, prompt_id, sum(COLUMNS(['n', 'entropy', 'x', 'x_n']))
    FROM samples JOIN texts t USING (member) GROUP BY ALL
),
-- How far each is from the rule, on the prompts that both have.
candidates AS (
    SELECT r.stratum, c.member, c.temperature, least(r.prompts, c.prompts) AS shared,
        fitness(r, c) AS fit, sum(c.x) / sum(c.x_n) - sum(r.x) / sum(r.x_n) AS distance
    FROM by_prompt r JOIN by_prompt c USING (experiment, prompt_id)
    WHERE r.temperature IS NULL AND c.temperature IS NOT NULL AND c.stratum.copy_for IS NULL
        AND (r.judge_run IS NOT NULL OR $metric = 'correct')
        AND r.stratum.subset IS NOT DISTINCT FROM c.stratum.subset
    GROUP BY ALL HAVING isfinite(distance)
),
best AS (
    FROM candidates QUALIFY row_number() OVER (PARTITION BY stratum, temperature ORDER BY fit) = 1
),
-- A short pilot would leave few prompts to compare on, so it counts only where no longer run can.
usable AS (
    FROM best WINDOW w AS (PARTITION BY stratum)
    QUALIFY shared >= max(shared) FILTER (distance < 0) OVER w
        OR shared >= max(shared) FILTER (distance >= 0) OVER w
),
distinct_points AS (
    FROM usable
    QUALIFY row_number() OVER (PARTITION BY stratum, round(distance, 6) ORDER BY fit) = 1
),
sides AS (
    SELECT *, row_number() OVER (
        PARTITION BY stratum, distance < 0 ORDER BY abs(distance), temperature
    ) = 1 AS is_nearest
    FROM distinct_points
),
-- The neighbour on each side, and the next nearest.
curve AS (
    FROM sides WINDOW w AS (PARTITION BY stratum)
    QUALIFY count_if(is_nearest) OVER w = 2
        AND row_number() OVER (w ORDER BY NOT is_nearest, abs(distance)) <= 3
),
members AS (
    SELECT stratum, 'curve' AS versus, member FROM curve
    UNION SELECT stratum, 'curve', coalesce(stratum.partner, stratum.run) FROM curve
),

-- The gain is read off the polynomial through those points, by Lagrange's weights.
points AS (
    SELECT stratum, in_blocks, cluster_id,
        any_value(struct_pack(x, y, null_y)) FILTER (is_own) AS own,
        list(struct_pack(x, y, null_y)) FILTER (NOT is_own) AS others
    FROM side_by_side('samples', 'members') GROUP BY ALL
),
gains AS (
    SELECT *, [
        list_product([if(b.x = a.x, 1, (own.x - b.x) / (a.x - b.x)) FOR b IN others])
        FOR a IN others
    ] AS weights,
        list_sum(list_transform(others, lambda p, i: weights[i] * p.y)) - own.y AS ahead,
        list_sum(list_transform(others, lambda p, i: weights[i] * p.null_y))
            - own.null_y AS by_itself
    FROM points
),
estimates AS (
    SELECT stratum, in_blocks, jackknife(if(isfinite(ahead), ahead, NULL)) AS gain,
        nullif(overall(by_itself), 'nan'::DOUBLE) AS null_gain,
        jackknife(ahead - by_itself) AS beyond_null
    FROM gains GROUP BY stratum, in_blocks
),
rules AS (
    SELECT stratum, member, sum(n)::BIGINT AS tokens, sum(entropy) / sum(n) AS sampler_entropy,
        sum(x) / sum(x_n) AS place
    FROM by_prompt WHERE temperature IS NULL GROUP BY stratum, member
),
caveats AS (
    SELECT run, nullif(concat_ws(' ',
        string_agg(DISTINCT said, ' ' ORDER BY said),
        CASE WHEN bool_or(cut_off) THEN format(
            '--new-tokens cut off {} of the {} samples of {}.', count_if(cut_off), count(*), run
        ) END
    ), '') AS caveat
    FROM (SELECT *, 'In some samples of ' || run || ': ' || warning AS said FROM marks) GROUP BY run
)
SELECT * REPLACE (
        struct_update(stratum, in_blocks := coalesce(in_blocks, stratum.in_blocks)) AS stratum,
        concat(setup, ': ' || stratum.subset) AS setup
    ),
    $metric AS metric, $at AS "at",
    CASE $at WHEN 'diversity' THEN place WHEN 'valid_diversity' THEN exp(place) END AS diversity,
    CASE direction(gain) + direction(beyond_null)
        WHEN 2 THEN 'better' WHEN -2 THEN 'worse' ELSE 'undecided' END AS verdict,
    nullif(concat_ws(' ', doubt, caveat, CASE
        WHEN gain.value IS NOT NULL OR (judge IS NULL AND $metric <> 'correct') THEN NULL
        WHEN place IS NULL
            THEN 'diversity needs several samples for each prompt. Generate with --samples.'
        WHEN gain IS NULL THEN format(
            '{} needs runs of plain temperature with both more and less {} than it has.', run, $at
        )
        WHEN $metric = 'mistakes' THEN 'mistakes need a judge with the sampler''s tokenizer.'
        ELSE judge || ' rules out some of these tokens, so its loss is infinite. '
            || 'Ask with metric=impossible.'
    END), '') AS warning
FROM rules JOIN texts USING (member) LEFT JOIN estimates USING (stratum)
LEFT JOIN caveats USING (run)
ORDER BY texts.setup, experiment, stratum.place, sampler, run
