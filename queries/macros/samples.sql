-- Title: Generated text

-- Gives the chosen generated runs and their real continuations, once for each judge, or once if
-- they have none or `judged` is false. Here an `experiment` includes its judge, and `setup` says it
-- in words. `member` is the judge's run, or else the run itself. `prompts` counts those that were
-- judged, and `doubt` is a warning about the judge.
CREATE MACRO sample_runs(judged := true, runs := NULL) AS TABLE
WITH _sampled AS (FROM main.runs WHERE role = 'generated' AND _selected(run, runs)),
_made AS (
    FROM _sampled UNION ALL FROM main.runs WHERE role = 'real'
        AND (corpus_id, experiment) IN (SELECT (real_id, experiment) FROM _sampled)
),
_texts AS (SELECT run, doc, text_id FROM _documents WHERE generated),
_judges AS (
    SELECT j.*, (
        SELECT count(*) FROM _texts theirs JOIN _texts ours USING (doc, text_id)
        WHERE theirs.run = j.run AND ours.run = r.run
    ) AS scored, (
        SELECT count(*) FROM _tokens t
        WHERE t.run = r.run AND generated AND token IS NULL AND byte_end = byte_start
            AND (token_id >= j.vocab_size OR j.tokenizer_id <> r.tokenizer_id)
    ) AS padding
    FROM main.runs j JOIN _made r ON j.judged_run = r.run AND j.corpus_id = r.corpus_id AND judged
)
SELECT r.run, r.role, r.model_id, r.sampler, r.rule, r.setting, r.threshold, r.temperature,
    r.sampler_oracle_id, r.prompts_id, r.seed, r.samples,
    coalesce(scored, r.documents) // coalesce(r.samples, 1) AS prompts,
    j.run AS judge_run, j.model AS judge, j.model_id AS judge_id, coalesce(j.run, r.run) AS member,
    concat(r.experiment[:8], '-' || j.model_id[:8]) AS experiment,
    concat(
        parse_filename(r.model), ' on ', parse_filename(r.corpus),
        ', ' || r.new_tokens || ' tokens', ', judged by ' || parse_filename(j.model)
    ) AS setup,
    coalesce(j.impossible_tokens, 0) AS impossible,
    nullif(concat_ws(' ',
        CASE
            WHEN judged AND j.run IS NULL
                THEN r.run || ' has no judge. Repeat its tailwh generate with --judge MODEL.'
            WHEN j.weights_id IN (r.weights_id, r.sampler_oracle)
                OR j.model_id = r.sampler_oracle_id
                THEN format(
                    '{} took part in making {}, so it is a biased judge of it.', j.model, r.run
                )
        END,
        CASE WHEN scored < r.documents THEN format(
            '{} has scored only {} of the {} samples of {}, and the figures rest on those.',
            j.model, scored, r.documents, r.run
        ) END,
        CASE WHEN padding > 0 THEN format(
            '{} tokens of {} are no text but padding of its head. '
            || '{} has no score for them, so they are left out.', padding, r.run, j.model
        ) END
    ), '') AS doubt
FROM _made r LEFT JOIN _judges j ON j.judged_run = r.run;

-- Gives the tokens of the runs in the table `links`, which comes from `sample_runs`. Each has the
-- `sampler_loss`, the `sampler_entropy`, the `judge_loss` and its `excess` over the sampler's.
-- `null_excess` is that with the model as its own judge. `is_mistake` says whether the model gave
-- it over ten times the judge's probability. A judge with another tokenizer scores a stretch of
-- bytes, and each of its tokens counts with the sampled token in which it ends.
CREATE MACRO judged_tokens(links) AS TABLE
WITH _links AS (SELECT run, judge_run, role = 'real' AS is_real FROM query_table(links)),
_drawn AS (
    SELECT run, doc, pos, byte_start, byte_end, entropy, gold_logprob, gold_prob, gold_rank,
        sample_prob, sample_rank, token IS NULL AND byte_end = byte_start AS is_padding,
        -if(is_real, gold_logprob, sampler_logprob) AS sampler_loss,
        if(is_real, entropy, sampler_entropy) AS sampler_entropy
    FROM (FROM _tokens WHERE generated) JOIN (SELECT DISTINCT run, is_real FROM _links) USING (run)
    LEFT JOIN (SELECT run, doc, pos, sampler_logprob, sampler_entropy FROM _steps)
        USING (run, doc, pos)
),
_read AS (
    SELECT l.run, judge_run, t.doc, t.pos, t.byte_start, t.byte_end, -t.gold_logprob AS loss,
        theirs.source IS NOT NULL AS same_ids
    FROM _links l JOIN _tokens t ON t.run = judge_run
    JOIN _documents theirs ON theirs.run = judge_run AND theirs.doc = t.doc
    JOIN _documents ours ON ours.run = l.run AND ours.doc = t.doc AND ours.text_id = theirs.text_id
    WHERE t.generated AND theirs.generated AND ours.generated
),
_stretches AS (
    SELECT run, judge_run, doc, min(byte_start) AS low, max(byte_end) AS high
    FROM _read WHERE NOT same_ids GROUP BY ALL
),
_inside AS (
    SELECT run, judge_run, doc, pos, byte_start, byte_end
    FROM _drawn JOIN _stretches USING (run, doc)
    WHERE byte_start >= low AND byte_start < high AND NOT is_padding
),
_shares AS (
    SELECT run, judge_run, doc, pos, loss, same_ids FROM _read WHERE same_ids
    UNION ALL SELECT run, judge_run, doc, pos, 0, false FROM _inside
    UNION ALL SELECT r.run, r.judge_run, r.doc, d.pos, loss, false
    FROM (SELECT *, greatest(byte_end - 1, byte_start) AS last FROM _read WHERE NOT same_ids) r
    ASOF JOIN (FROM _inside WHERE byte_end > byte_start) d
        ON r.judge_run = d.judge_run AND r.doc = d.doc AND r.last >= d.byte_start
    UNION ALL SELECT run, NULL, doc, pos, NULL, false
    FROM _drawn SEMI JOIN (FROM _links WHERE judge_run IS NULL) USING (run)
),
_judged AS (
    SELECT run, judge_run AS partner_run, doc, pos, same_ids, sum(loss) AS judge_loss
    FROM _shares GROUP BY ALL
)
SELECT * EXCLUDE (byte_start, byte_end, is_padding), coalesce(partner_run, run) AS member,
    judge_loss - sampler_loss AS excess, -gold_logprob - sampler_loss AS null_excess,
    isinf(judge_loss) AS is_impossible,
    CASE WHEN same_ids THEN gold_logprob + judge_loss > ln(10) END AS is_mistake
FROM _drawn JOIN _judged USING (run, doc, pos) WHERE sampler_loss IS NOT NULL;

-- Slices those tokens, and sums them over each sample, or over each block of a long one. `n` counts
-- the tokens, `entropy` sums the sampler's, and `comparable` counts those that can be `mistakes`.
CREATE MACRO judged_samples(
    links, "by" := NULL, cluster := NULL, "where" := NULL, baseline := NULL, of_documents := false
) AS TABLE
WITH _each_token AS (FROM judged_tokens(links))
SELECT stratum, member, cluster_id, prompt_id, doc, min(t.pos) AS pos, count(*) AS n,
    sum(judge_loss) AS judge_loss, sum(sampler_loss) AS sampler_loss,
    sum(sampler_entropy) AS entropy, sum(excess) AS excess, sum(null_excess) AS null_excess,
    sum(is_impossible::INTEGER) AS impossible, sum(is_mistake::INTEGER) AS mistakes,
    count(is_mistake) AS comparable
FROM sliced('_each_token', tests_model := false, of_documents := of_documents) t
GROUP BY stratum, member, cluster_id, prompt_id, doc, t.pos >> 9;

-- Sets runs side by side, on the prompts that all of them have. The table `members` has a row
-- (`stratum`, `versus`, `member`) for each run in the comparison that `versus` names. `source`
-- comes from `judged_samples`, with the further sums `x`, `x_n`, `y`, `y_n` and `null_y`. Like
-- `leaving_out`, this gives each member's means `x`, `y` and `null_y` without each cluster in turn.
-- `is_own` marks the stratum's own run.
CREATE MACRO side_by_side(source, members, cluster := NULL) AS TABLE
WITH _sized AS (
    SELECT *, member = coalesce(stratum.partner, stratum.run) AS is_own,
        CASE WHEN is_own THEN stratum.copy_for END AS copy_for,
        count(*) OVER (PARTITION BY stratum, versus) AS needed
    FROM query_table(members)
),
_shared AS (
    SELECT stratum, versus, prompt_id
    FROM _sized m JOIN (
        SELECT DISTINCT member, stratum.copy_for, prompt_id FROM query_table(source)
    ) s ON s.member = m.member AND s.copy_for IS NOT DISTINCT FROM m.copy_for
    GROUP BY stratum, versus, prompt_id HAVING count(*) = any_value(needed)
),
_met AS (
    SELECT m.stratum, m.versus, s.* EXCLUDE (stratum),
        count(DISTINCT s.prompt_id) OVER (PARTITION BY m.stratum, m.versus) AS prompts
    FROM _sized m JOIN _shared p USING (stratum, versus)
    JOIN query_table(source) s ON s.member = m.member AND s.prompt_id = p.prompt_id
        AND s.stratum.subset IS NOT DISTINCT FROM m.stratum.subset
        AND s.stratum.copy_for IS NOT DISTINCT FROM m.copy_for
),
_clustered AS (
    SELECT * REPLACE (
        if(cluster IS NULL, _cluster(prompt_id, doc, pos, prompts), cluster_id) AS cluster_id
    ), prompts < $FEWEST_PROMPTS AND cluster IS NULL AS in_blocks
    FROM _met
),
_sums AS ( -- a member that has no token in some cluster still needs a row for it
    SELECT stratum, versus, member, is_own, c.in_blocks, cluster_id,
        coalesce(sum(COLUMNS(['n', 'x', 'x_n', 'y', 'y_n', 'null_y'])), 0)
    FROM (SELECT DISTINCT stratum, versus, in_blocks, cluster_id FROM _clustered) c
    JOIN _sized USING (stratum, versus)
    LEFT JOIN _clustered USING (stratum, versus, member, cluster_id)
    GROUP BY ALL
)
SELECT stratum, versus, member, is_own, in_blocks, cluster_id, n,
    x / x_n AS x, y / y_n AS y, null_y / y_n AS null_y
FROM leaving_out('_sums', 'stratum, versus, member, is_own, in_blocks');

-- Gives a key to sort by, among the rows of `sample_runs` that `one` could be compared with. The
-- best has most of its prompts, and then its seed and its number of samples.
CREATE MACRO fitness(one, other) AS (
    -least(one.prompts, other.prompts), one.seed <> other.seed, one.samples <> other.samples,
    other.run
);

-- Gives the chance that k of n things, drawn without replacement, include one of c marked ones.
CREATE MACRO any_among(k, n, c) AS CASE
    WHEN k > n THEN NULL WHEN k = 0 OR c <= 0 THEN 0 WHEN k > n - c THEN 1
    ELSE 1 - exp(lgamma(n - c + 1) - lgamma(n - c - k + 1) - lgamma(n + 1) + lgamma(n - k + 1))
END;

-- Gives the `text` of each generated sample without the token that ended it, its `meta` and its
-- run's `stops`. `at_limit` says that it has all the tokens that were allowed, and no such end.
CREATE MACRO sample_texts(runs := NULL) AS TABLE
WITH _ends AS (
    SELECT run, doc, arg_max(token_id, pos) AS last_id, max(byte_start) AS last_start,
        count(*) AS drawn
    FROM stored('tokens') WHERE generated GROUP BY run, doc
)
SELECT run, doc, meta, stops, list_contains(end_ids, last_id) IS TRUE AS has_ended,
    if(has_ended, excerpt(text, 0, last_start), text) AS text,
    (drawn >= new_tokens) IS TRUE AND NOT has_ended AS at_limit
FROM stored('documents') JOIN _ends USING (run, doc) JOIN main.runs USING (run)
WHERE generated AND role = 'generated';

-- Compares the samples of each prompt that has several. The table `source` has `stratum`,
-- `cluster_id`, `prompt_id` and `doc`. This counts the samples (`drawn`), their runs of n words
-- (`grams`), and the `different` ones of each. Over all ordered pairs of samples, `shared` counts
-- the n-grams that both have, and `held` those of the first. A shorter sample is one n-gram.
CREATE MACRO across_samples(source, n, runs := NULL) AS TABLE
WITH _each AS (
    SELECT stratum, cluster_id, prompt_id, s.doc, hash(text) AS whole, hashed_words(text) AS w
    FROM query_table(source) s JOIN sample_texts() t ON t.run = s.stratum.run AND t.doc = s.doc
),
_of_prompts AS (
    SELECT stratum, prompt_id, min(cluster_id) AS cluster_id, count(*) AS drawn,
        count(DISTINCT whole) AS different
    FROM _each GROUP BY stratum, prompt_id HAVING drawn > 1
),
_grams AS (
    SELECT stratum, prompt_id, doc, unnest([
        hash(w[_i + 1 : _i + n::BIGINT]) FOR _i IN range(greatest(len(w) - n::BIGINT + 1, 1))
    ]) AS gram
    FROM _each
),
_counted AS (
    SELECT stratum, prompt_id, count(*) AS times, count(DISTINCT doc) AS holders
    FROM _grams GROUP BY stratum, prompt_id, gram
)
SELECT stratum, prompt_id, cluster_id, drawn, different, sum(times) AS grams,
    count(*) AS different_grams, sum(holders * (holders - 1)) AS shared,
    sum(holders * (drawn - 1)) AS held
FROM _of_prompts JOIN _counted USING (stratum, prompt_id)
GROUP BY stratum, prompt_id, cluster_id, drawn, different;

-- Estimates the `change` in `y` from one judge's run to another, paired by prompt. `source` is as
-- for `side_by_side`. The table `comparisons` has a `stratum`, its `member`, and in `versus` the
-- member to subtract. `null_change` is the same for `null_y`, and `beyond_null` the difference.
CREATE MACRO paired_changes(source, comparisons, cluster := NULL) AS TABLE
WITH _members AS (
    SELECT stratum, versus, member FROM query_table(comparisons)
    UNION SELECT stratum, versus, versus FROM query_table(comparisons)
),
_changes AS (
    SELECT stratum, versus, in_blocks, cluster_id, any_value(n) FILTER (is_own) AS n,
        any_value(y) FILTER (is_own) - any_value(y) FILTER (member = versus) AS moved,
        any_value(null_y) FILTER (is_own) - any_value(null_y) FILTER (member = versus) AS by_itself
    FROM side_by_side(source, '_members') GROUP BY ALL
)
SELECT stratum, stratum.partner AS member, versus, in_blocks, overall(n)::BIGINT AS tokens,
    jackknife(if(isfinite(moved), moved, NULL)) AS change,
    nullif(overall(by_itself), 'nan'::DOUBLE) AS null_change,
    jackknife(moved - by_itself) AS beyond_null
FROM _changes GROUP BY stratum, versus, in_blocks;
