-- Samples as whole texts: their answers, and how those of one prompt differ.

-- Without the token that ended it.
CREATE MACRO _sample_texts(chosen) AS TABLE
WITH _ends AS (
    SELECT run, doc, arg_max(token_id, pos) AS last_id, max(byte_start) AS last_start
    FROM _tokens WHERE generated AND _selected(run, chosen) GROUP BY run, doc
)
SELECT run, doc, meta, coalesce((variations -> 'stop')::VARCHAR[], []) AS stops,
    if(list_contains((variations -> 'end_ids')::INTEGER[], last_id), _excerpt(text, 0, last_start), text) AS text
FROM (FROM _documents WHERE generated AND _selected(run, chosen)) JOIN _ends USING (run, doc)
JOIN (SELECT run, variations FROM main.runs) USING (run);

-- A row for each sample of the generated runs that has a token which meets the condition.
CREATE MACRO _sliced_samples(chosen, fields, cluster_field, condition) AS TABLE
WITH _whole AS (
    SELECT run, doc, pos, 0 AS _place FROM _picked_documents(chosen, condition)
    SEMI JOIN (FROM main.runs WHERE role = 'generated') USING (run)
)
SELECT stratum, cluster_id, doc // stratum.samples AS prompt, doc
FROM sliced('_whole', chosen, fields, cluster_field, false, condition);

CREATE MACRO _trimmed(text) AS regexp_replace(text, '^[\s\pZ]+|[\s\pZ]+$', '', 'g');

CREATE MACRO _before_stops(text, stops) AS
    coalesce(left(text, list_min(list_transform(stops, lambda _s: nullif(strpos(text, _s), 0))) - 1), text);

-- The first match's first group, or without a group all of that match.
CREATE MACRO _found_by(text, pattern) AS if(
    regexp_matches(regexp_replace(pattern, '\\.|\[[^\]]*\]', '', 'g'), '\((?:[^?]|\?P?<)'),
    regexp_extract(text, pattern, 1), regexp_extract(text, pattern, 0)
);

-- A field's right answers: each item of a list, or else its value.
CREATE MACRO _right_answers(value) AS
    if(json_valid(value) AND starts_with(value, '['), list_append(TRY(value::JSON::VARCHAR[]), value), [value]);

-- `source` has stratum and doc. A sample whose record lacks the field is left out.
CREATE MACRO _answered(source, chosen, field, pattern) AS TABLE
WITH _read AS (
    SELECT run, doc, meta, stops, _field(meta, field) AS expected,
        nullif(_trimmed(if(pattern IS NULL, _before_stops(text, stops), _found_by(text, pattern::VARCHAR))), '') AS given
    FROM _sample_texts(chosen) SEMI JOIN (SELECT stratum.run FROM query_table(source)) USING (run)
),
_checked AS (
    SELECT _require(count(*) = 0 OR count(expected) > 0, format(
        'No prompt has the field {}. Name the right answer''s with field=. Their fields: {}.',
        field, coalesce(nullif(array_to_string(json_keys(min(meta)), ', '), ''), 'none')
    )) AS is_known
    FROM _read
)
SELECT s.*, given, coalesce(list_bool_or(list_transform(_right_answers(expected), lambda _right:
        _trimmed(if(pattern IS NULL, _before_stops(_trimmed(_right), stops), _right)) = given
        -- A table with a gap in its column of whole numbers has 42.0 for 42.
        OR (regexp_full_match(_right, '-?\d+\.0') AND _right[:-3] = given)
    )), false) AS is_right
FROM query_table(source) s JOIN _read r ON r.run = s.stratum.run AND r.doc = s.doc, _checked
WHERE if(is_known, expected IS NOT NULL, true);

-- The chance that k of n things, drawn without replacement, include one of c marked ones.
CREATE MACRO _any_among(k, n, c) AS CASE
    WHEN k > n THEN NULL WHEN k = 0 OR c <= 0 THEN 0 WHEN k > n - c THEN 1
    ELSE 1 - exp(lgamma(n - c + 1) - lgamma(n - c - k + 1) - lgamma(n + 1) + lgamma(n - k + 1))
END;

-- `source` has stratum, cluster_id, prompt and doc. A sample with under n words has one n-gram.
-- `shared` counts the n-grams that two samples have in common, over all ordered pairs, and `held` the first's.
CREATE MACRO _across_samples(source, chosen, n) AS TABLE
WITH _each AS (
    SELECT stratum, cluster_id, prompt, s.doc, hash(text) AS whole, list_transform(_split_at_spaces(text), lambda _w: hash(_w)) AS items
    FROM query_table(source) s JOIN _sample_texts(chosen) t ON t.run = s.stratum.run AND t.doc = s.doc
),
_of_prompts AS (
    SELECT stratum, prompt, min(cluster_id) AS cluster_id, count(*) AS drawn, count(DISTINCT whole) AS different
    FROM _each GROUP BY stratum, prompt HAVING drawn > 1
),
_counted AS (
    SELECT stratum, prompt, count(*) AS times, count(DISTINCT doc) AS holders
    FROM (
        SELECT stratum, prompt, doc,
            unnest(list_transform(range(greatest(len(items) - n::BIGINT + 1, 1)), lambda _i: hash(items[_i + 1 : _i + n::BIGINT]))) AS gram
        FROM _each
    )
    GROUP BY stratum, prompt, gram
)
SELECT stratum, prompt, cluster_id, drawn, different, sum(times) AS grams, count(*) AS different_grams,
    sum(holders * (holders - 1)) AS shared, sum(holders * (drawn - 1)) AS held
FROM _of_prompts JOIN _counted USING (stratum, prompt) GROUP BY stratum, prompt, cluster_id, drawn, different;
