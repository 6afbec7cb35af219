-- What the analyses of generated text share. docs/generating.md explains the methods.

-- As `sliced`, with clusters (unit) that are the same in every run on the same prompts. The samples
-- of one prompt are one cluster, unless there are too few prompts for an interval.
CREATE MACRO _by_prompt(source, chosen, field, cluster_field, only_generated := false) AS TABLE
WITH _placed AS NOT MATERIALIZED (SELECT *, run AS _whole, pos AS _place FROM query_table(source)),
_prompted AS (
    SELECT run, doc, doc // coalesce(samples, 1) AS _prompt, _field(meta, cluster_field) AS _member,
        coalesce(samples, 1) > 1 AND _few_documents(count(DISTINCT _prompt) OVER (PARTITION BY run)) AS _few
    FROM _documents JOIN (SELECT run, samples FROM runs) USING (run)
    WHERE _selected(run, chosen) AND generated >= only_generated
)
SELECT s.* EXCLUDE (in_blocks), s.in_blocks OR (_few AND cluster_field IS NULL) AS in_blocks, CASE
        WHEN _member IS NOT NULL THEN hash(_member)
        WHEN cluster_field IS NULL AND (s.in_blocks OR _few) THEN hash(doc, coalesce(pos >> 9, 0))
        ELSE hash(_prompt, 0)
    END AS unit
FROM _split('_placed', chosen, field, cluster_field, false, only_generated := only_generated) s
JOIN _prompted USING (run, doc);

-- Generated runs and their real continuations, once for each judge, or once if they have none.
-- Runs with the same `experiment` differ only in their sampler and seed.
CREATE MACRO _texts(chosen) AS TABLE
WITH _sampled AS (FROM runs WHERE sampler IS NOT NULL AND _selected(run, chosen)),
_judges AS (FROM runs WHERE judged_run IS NOT NULL)
SELECT r.run, r.model, r.sampler, r.model_revision, r.sampler_oracle, r.prompts_id, r.tokens AS size,
    j.run AS judge_run, j.model AS judge, hash(j.model_id) AS judge_id,
    hash(r.model_id, r.start_token_id, r.prompts_id, judge_id) AS experiment,
    concat(parse_filename(r.model), ' on ', parse_filename(r.corpus), ', judged by ' || parse_filename(j.model)) AS setup,
    CASE r.sampler WHEN 'pure' THEN 1 WHEN 'greedy' THEN 0
        ELSE TRY_CAST(regexp_extract(r.sampler, '^temperature=([^,]*)$', 1) AS DOUBLE) END AS temperature,
    CASE
        WHEN j.run IS NULL THEN r.run || ' has no judge. Repeat its tailwh generate with --judge MODEL.'
        WHEN j.model_revision IN (r.model_revision, r.sampler_oracle)
            THEN format('{} took part in making {}, so as a judge it favours it.', j.model, r.run)
    END AS doubt
FROM runs r LEFT JOIN _judges j ON j.judged_run = r.run AND j.corpus_id = r.corpus_id
WHERE r.run IN (SELECT run FROM _sampled) OR (
    r.sampler IS NULL AND r.judged_run IS NULL
    AND (r.corpus_id, r.model_id, r.prompts_id) IN (SELECT (real_id, model_id, prompts_id) FROM _sampled)
);

-- Their tokens, each with the judge's loss. A judge with another tokenizer has rows for a stretch
-- of bytes, and each of its tokens counts with the sampled token in which it ends.
CREATE MACRO _judged_tokens(chosen) AS TABLE
WITH _links AS (SELECT run, judge_run, sampler IS NULL AS is_real FROM _texts(chosen)),
_drawn AS (
    SELECT run, doc, pos, byte_start, byte_end, entropy, gold_prob, gold_rank, sample_prob, sample_rank,
        -CASE WHEN is_real THEN gold_logprob ELSE sampler_logprob END AS sampler_loss,
        CASE WHEN is_real THEN entropy ELSE sampler_entropy END AS sampler_entropy
    FROM (FROM _tokens WHERE generated) JOIN (SELECT DISTINCT run, is_real FROM _links) USING (run)
    LEFT JOIN (SELECT run, doc, pos, sampler_logprob, sampler_entropy FROM _steps) USING (run, doc, pos)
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
    SELECT run, judge_run, doc, pos, byte_start, byte_end FROM _drawn JOIN _stretches USING (run, doc)
    WHERE byte_start >= low AND byte_start < high
),
_shares AS (
    SELECT run, judge_run, doc, pos, loss FROM _read WHERE same_ids
    UNION ALL SELECT run, judge_run, doc, pos, 0 FROM _inside
    UNION ALL SELECT r.run, r.judge_run, r.doc, d.pos, loss
    FROM (SELECT *, greatest(byte_end - 1, byte_start) AS last_byte FROM _read WHERE NOT same_ids) r
    ASOF JOIN (FROM _inside WHERE byte_end > byte_start) d
        ON r.judge_run = d.judge_run AND r.doc = d.doc AND r.last_byte >= d.byte_start
    UNION ALL SELECT run, NULL, doc, pos, NULL FROM _drawn SEMI JOIN (FROM _links WHERE judge_run IS NULL) USING (run)
)
SELECT * EXCLUDE (byte_start, byte_end), judge_loss - sampler_loss AS excess
FROM _drawn JOIN (SELECT run, judge_run, doc, pos, sum(loss) AS judge_loss FROM _shares GROUP BY ALL)
    USING (run, doc, pos)
WHERE sampler_loss IS NOT NULL;

-- Their sums for each cluster.
CREATE MACRO _judged_units(chosen, field, cluster_field) AS TABLE
WITH _each_token AS (FROM _judged_tokens(chosen))
SELECT run, judge_run, subset, in_blocks, warning, unit, count(*) AS n, sum(judge_loss) AS judge_loss,
    sum(sampler_loss) AS sampler_loss, sum(sampler_entropy) AS entropy, sum(excess) AS excess
FROM _by_prompt('_each_token', NULL, field, cluster_field, only_generated := true) GROUP BY ALL;

CREATE MACRO _in_tail(prob, rank, split) AS prob < split AND rank > 1;

-- A window's ratio without this row.
CREATE MACRO _without(total, own_total, weight, own_weight) AS (total - own_total) / (weight - own_weight);

-- For pairs of runs (run, versus) with one judge: the paired difference of their excesses.
CREATE MACRO _excess_differences(units, comparisons) AS TABLE
WITH _both AS (
    SELECT c.run, c.versus, c.judge_run, a.subset, a.in_blocks, a.warning, a.n, a.excess, b.n AS m, b.excess AS other
    FROM query_table(comparisons) c JOIN query_table(units) a USING (run, judge_run)
    JOIN query_table(units) b ON b.judge_run = c.versus_judge_run AND b.unit = a.unit
        AND b.subset IS NOT DISTINCT FROM a.subset
),
_left_out AS (
    SELECT *, _without(sum(excess) OVER w, excess, sum(n) OVER w, n)
        - _without(sum(other) OVER w, other, sum(m) OVER w, m) AS rest
    FROM _both WINDOW w AS (PARTITION BY judge_run, versus, subset)
)
SELECT run, versus, judge_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
    _jackknife(sum(excess) / sum(n) - sum(other) / sum(m), list(rest)) AS difference
FROM _left_out GROUP BY ALL;

-- The polynomial through two or three points (x, y), at `place`.
CREATE MACRO _through(points, place) AS list_sum(list_transform(points, lambda a: a.y * list_product(
    list_transform(points, lambda b: CASE WHEN b.x = a.x THEN 1 ELSE (place - b.x) / (a.x - b.x) END)
)));

-- Each arm of an intervention beside the pure samples of the same model, prompts and judge.
CREATE MACRO _arms(chosen) AS TABLE
WITH _all AS (
    SELECT *, regexp_extract(sampler, '^(oracle(?:_mass|_tail|_head)?|epsilon)(?:=[^,]*)?$', 1) AS arm,
        TRY_CAST(split_part(sampler, '=', 2) AS DOUBLE) AS split
    FROM _texts(chosen) WHERE sampler IS NOT NULL
),
_bases AS (
    FROM _all WHERE temperature = 1
    QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY size DESC, run) = 1
),
_changed AS (FROM _all WHERE starts_with(arm, 'oracle')),
_members AS (
    SELECT run, judge_run, experiment, arm FROM _changed
    UNION SELECT b.run, b.judge_run, experiment, 'pure' FROM _bases b SEMI JOIN _changed USING (experiment)
    UNION SELECT run, judge_run, experiment, arm FROM _all SEMI JOIN _changed USING (experiment, split)
        WHERE arm = 'epsilon'
    UNION SELECT b.run, b.judge_run, c.experiment, 'oracle' FROM _bases b JOIN _changed c
        ON b.model_revision = c.sampler_oracle AND b.prompts_id = c.prompts_id AND b.judge_id = c.judge_id
            AND b.experiment <> c.experiment
)
SELECT m.*, a.sampler, a.split, a.sampler_oracle, a.judge, coalesce(b.setup, a.setup) AS setup,
    b.run AS versus, b.judge_run AS versus_judge_run,
    _warnings(a.doubt, CASE WHEN b.run IS NULL
        THEN a.run || ' has no pure samples to be compared with. Add --sampler pure.' END) AS doubt
FROM _members m JOIN _all a ON a.run = m.run AND a.judge_run IS NOT DISTINCT FROM m.judge_run
LEFT JOIN _bases b ON b.experiment = m.experiment;

CREATE MACRO _require_split(split) AS
    _require(split::DOUBLE > 0 AND split::DOUBLE < 1, 'split must be above 0 and under 1.');

-- The sums of a list by decade, on each side of a power of ten. Slicing each row's list is far slower.
CREATE MACRO _decade_if(is_wanted, value) AS if(is_wanted, value::DOUBLE, 0);
CREATE MACRO _sum_over(decades, split) AS
    _decade_if(split < 2e-1, decades[1]) + _decade_if(split < 2e-2, decades[2]) + _decade_if(split < 2e-3, decades[3])
    + _decade_if(split < 2e-4, decades[4]) + _decade_if(split < 2e-5, decades[5]) + _decade_if(split < 2e-6, decades[6])
    + _decade_if(split < 2e-7, decades[7]) + _decade_if(split < 2e-8, decades[8]) + _decade_if(split < 2e-9, decades[9])
    + _decade_if(split < 2e-10, decades[10]);
CREATE MACRO _sum_under(decades, split) AS
    _decade_if(split > 2e-1, decades[1]) + _decade_if(split > 2e-2, decades[2]) + _decade_if(split > 2e-3, decades[3])
    + _decade_if(split > 2e-4, decades[4]) + _decade_if(split > 2e-5, decades[5]) + _decade_if(split > 2e-6, decades[6])
    + _decade_if(split > 2e-7, decades[7]) + _decade_if(split > 2e-8, decades[8]) + _decade_if(split > 2e-9, decades[9])
    + _decade_if(split > 2e-10, decades[10]);

-- p ln(p / q), for the masses on one side of a split.
CREATE MACRO _kl_term(p, q) AS CASE WHEN p <= 0 THEN 0 WHEN q <= 0 THEN 'inf'::DOUBLE ELSE p * ln(p / q) END;

-- Arms that draw the same tokens differ only by float32's rounding, but with a tiny interval.
CREATE MACRO _clear_verdict(bounds, if_positive, if_negative) AS CASE
    WHEN bounds.ci_low > 1e-5 THEN if_positive WHEN bounds.ci_high < -1e-5 THEN if_negative ELSE 'undecided'
END;
