-- Question: How often do each sampler's samples give the right answer?
-- Grain: generated run
-- Reading: pass_at_1 is the share of samples that are right. pass_at_k is the chance that k samples
--   of a prompt include a right one. majority is how often a prompt's commonest answer is right,
--   where tied answers share the credit. no_answer is the share of samples in which no answer was
--   found, and cut_off is the share that reached the limit of --new-tokens. A column that ends in
--   _diff is this run's value minus that of the run in versus, on the prompts that both have. All
--   prompts count equally. Where a prompt has many right answers, distinct_right is how many
--   different ones k samples find. To see each sample's grade, use graded.
-- Formula: pass_at_k is the mean of 1 − C(n − c, k) / C(n, k), for a prompt with c right samples
--   among n. distinct_right sums that same chance over the different right answers.
-- Needs: generated text, from prompts with right answers (rows in steps, fields)
-- Example: tailwh generate --model gpt2 --prompts sums.jsonl --prompt-field question --samples 8 &&
--   tailwh query answers -p field=answer
-- Parameter field = 'answer': The field of the prompts that holds the right answer, or a list of
--   right answers.
-- Parameter pattern = NULL: A regular expression that finds a sample's answer: its first match, or
--   that match's first group. By default the answer is found as in graded.
-- Parameter k = NULL: The k of pass_at_k. By default it is the number of samples for each prompt.
-- Check k: a whole number from 1 to 1000000
-- Parameter versus = NULL: The sampler or run to compare with. By default it is pure, or else the
--   highest temperature.
-- Parameter grades = NULL: A file of your own grades, as in graded.
-- Output columns: run, sampler, prompts, k, pass_at_1 ± se, pass_at_k ±, majority ±, no_answer,
--   versus, pass_at_1_diff ±, pass_at_k_diff ±, majority_diff ±, warning, subset, cut_off,
--   distinct_right ±
-- Subtracted too: no_answer, cut_off
-- Positional order: runs, field, pattern, k, versus, by, cluster, where, grades
-- Table: run, subset, prompts, k, pass_at_1, ci_low, ci_high, pass_at_k, majority, no_answer,
--   cut_off, distinct_right, pass_at_1_diff, pass_at_1_diff_ci_low, pass_at_1_diff_ci_high
-- Chart: y=pass_at_1 y_label="share of right samples"
-- Chart: y=pass_at_k y_label="pass@{k}"
-- Chart: y=majority y_label="right by majority vote"
-- Section: 16.0 Generated text
WITH grades AS (
    SELECT *, 0 AS block_pos, warning AS remark
    FROM ref('graded', field := $field, pattern := $pattern, grades := $grades)
),
marks AS (FROM sliced('grades', tests_model := false, of_documents := true)),
totals AS (
    SELECT stratum, count(*) AS all_samples, count_if(cut_off) AS cut FROM marks GROUP BY stratum
),
remarks AS (
    SELECT stratum, format(
        'In {} of the {} samples of {}, from {} of its prompts: {}',
        count(*), all_samples, stratum.run, count(DISTINCT prompt_id), remark
    ) AS said
    FROM marks JOIN totals USING (stratum) WHERE remark IS NOT NULL
    GROUP BY stratum, all_samples, remark
),
-- A user's grades may differ among samples with one answer, so is_right is a share.
votes AS (
    SELECT stratum, prompt_id, vote, min(cluster_id) AS cluster_id, count(*) AS times,
        count_if(correct) AS hits, hits / times AS is_right,
        sum(times) OVER (PARTITION BY stratum, prompt_id) AS all_times,
        vote IS NOT NULL AND times = max(times) FILTER (vote IS NOT NULL)
            OVER (PARTITION BY stratum, prompt_id) AS wins
    FROM marks WHERE correct IS NOT NULL GROUP BY stratum, prompt_id, vote
),
by_prompt AS (
    SELECT stratum, prompt_id, min(cluster_id) AS cluster_id, sum(times) AS n, sum(hits) AS c,
        coalesce($k::BIGINT, stratum.samples) AS k, c / n AS once, any_among(k, n, c) AS ever,
        sum(any_among(coalesce($k::BIGINT, stratum.samples), all_times, hits)) AS found,
        coalesce(avg(is_right) FILTER (wins), 0) AS voted,
        coalesce(sum(times) FILTER (vote IS NULL), 0) AS blank
    FROM votes GROUP BY stratum, prompt_id
),
texts AS (FROM sample_runs(judged := false) WHERE role = 'generated'),
bases AS (
    SELECT t.run, b.run AS versus FROM texts t JOIN texts b USING (experiment)
    WHERE $versus IS NULL OR $versus::VARCHAR IN (b.run, b.sampler)
    QUALIFY row_number() OVER (PARTITION BY t.run ORDER BY
        b.temperature IS DISTINCT FROM 1, b.temperature DESC NULLS LAST, fitness(t, b)) = 1
),
clusters AS (
    SELECT own.stratum, own.k, versus, own.cluster_id, count(*) AS prompts, sum(own.n) AS drawn,
        sum(own.blank) AS blank, sum(own.once) AS once, sum(own.voted) AS voted,
        sum(own.ever) AS ever, count(own.ever) AS able, sum(own.found) AS found,
        sum(own.once - other.once) AS once_diff, count(other.once) AS pairs,
        sum(own.ever - any_among(own.k, other.n, other.c)) AS ever_diff,
        count_if(own.k <= own.n AND own.k <= other.n) AS able_pairs,
        -- A vote among more samples is another test.
        sum(own.voted - other.voted) FILTER (own.n = other.n) AS voted_diff,
        count_if(own.n = other.n) AS even_pairs
    FROM by_prompt own LEFT JOIN (FROM bases WHERE versus <> run) ON run = own.stratum.run
    LEFT JOIN by_prompt other ON other.stratum.run = versus AND other.prompt_id = own.prompt_id
        AND other.stratum.subset IS NOT DISTINCT FROM own.stratum.subset
        AND other.stratum.copy_for IS NULL
    GROUP BY own.stratum, own.k, versus, own.cluster_id
),
estimates AS (
    SELECT stratum, k, versus, sum(prompts)::BIGINT AS graded, sum(able) < graded AS is_lacking,
        sum(blank) / sum(drawn) AS no_answer, share(once, prompts) AS pass_at_1,
        share(ever, able) AS pass_at_k, share(voted, prompts) AS majority,
        estimate(found, able, 0) AS distinct_right,
        estimate(once_diff, pairs, -1, 1) AS pass_at_1_diff,
        estimate(ever_diff, able_pairs, -1, 1) AS pass_at_k_diff,
        estimate(voted_diff, even_pairs, -1, 1) AS majority_diff
    FROM clusters GROUP BY stratum, k, versus
)
SELECT stratum, sampler, e.* EXCLUDE (stratum), coalesce(graded, 0) AS prompts,
    cut / all_samples AS cut_off, concat_ws(' ',
        (SELECT string_agg(said, ' ' ORDER BY said) FROM remarks r WHERE r.stratum = t.stratum),
        CASE WHEN is_lacking THEN format(
            'pass_at_k leaves out the prompts of {} that have under {} samples.', run, k
        ) END,
        CASE WHEN cut > 0 THEN format(
            '--new-tokens cut off {} of the {} samples of {}, which are graded as they stand.',
            cut, all_samples, run
        ) END
    ) AS warning
FROM totals t LEFT JOIN estimates e USING (stratum) JOIN texts ON run = stratum.run
WHERE if($versus IS NULL OR EXISTS (FROM bases), true, error(format(
    'versus must be one of {}, or a run of those.',
    (SELECT string_agg(DISTINCT sampler, ', ' ORDER BY sampler) FROM texts)
)))
ORDER BY experiment, stratum.place, temperature DESC NULLS LAST, run
