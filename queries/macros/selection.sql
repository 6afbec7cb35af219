-- Which runs and rows an analysis reads: its parameters `runs` and `where`.

CREATE MACRO _listed(names) AS
    CASE WHEN ends_with(typeof(names), '[]') THEN TRY_CAST(names AS VARCHAR[]) WHEN names IS NOT NULL THEN [names::VARCHAR] END;

-- In a name, * stands for any text and ? for any character.
CREATE MACRO _as_regexp(name) AS replace(replace(regexp_escape(name), '\*', '.*'), '\?', '.');

-- With regexp_full_match, DuckDB would open the files of the other runs too.
CREATE MACRO _selected(run, runs) AS runs IS NULL OR regexp_matches(run, concat(
    '^(?:', list_aggregate(list_transform(_listed(runs), lambda _name: _as_regexp(_name)), 'string_agg', '|'), ')$'
));

-- Some analyses are about runs of one role. They take another only if it is asked for by its name.
CREATE MACRO _wanted(run, has_role, runs) AS
    _selected(run, runs) AND (has_role OR coalesce(list_contains(_listed(runs), run), false));

-- Runs in the order given, else by name.
CREATE MACRO _place_among(run, runs) AS coalesce(
    list_position(_listed(runs), run),
    list_position(list_transform(_listed(runs), lambda _name: regexp_full_match(run, _as_regexp(_name))), true), 0
);
CREATE MACRO _comes_before(first_run, second_run, runs) AS
    (_place_among(first_run, runs), first_run) < (_place_among(second_run, runs), second_run);

-- Whether a condition names one of these columns, outside its strings and the fields of meta.
CREATE MACRO _mentions(condition, names) AS coalesce(list_has_any(
    regexp_extract_all(regexp_replace(lower(condition::VARCHAR), '''[^'']*''|(meta)(\."?\w+"?)+', '\1 ', 'g'), '\w+'), names
), false);

-- In a table of words, each row has fields of its own.
CREATE MACRO _word_fields(chosen) AS TABLE
SELECT run, doc, word_pos, word_meta::JSON AS fields
FROM _tokens WHERE _selected(run, chosen) AND has_words AND word_meta IS NOT NULL;

-- The rows of tokens that meet a condition.
CREATE MACRO _picked_tokens(chosen, condition) AS TABLE
WITH _plain AS NOT MATERIALIZED (FROM _tokens WHERE _selected(run, chosen)),
_with_meta AS NOT MATERIALIZED (
    SELECT t.*, meta
    FROM _plain t JOIN (SELECT run, doc, meta FROM _documents WHERE _selected(run, chosen)) USING (run, doc)
    WHERE NOT has_words
    UNION ALL SELECT t.*, coalesce(fields, '{}') FROM _plain t LEFT JOIN _word_fields(chosen) USING (run, doc, word_pos)
    WHERE has_words
)
FROM query(
    if(_mentions(condition, ['meta']), 'SELECT * EXCLUDE (meta) FROM _with_meta AS tokens', 'FROM _plain AS tokens')
    || coalesce(' WHERE (' || condition || chr(10) || ')', '')
);

-- The rows of another table that go with those, by the columns in `keys`.
CREATE MACRO _picked(source, chosen, condition, keys := 'run, doc, pos') AS TABLE
WITH _all AS NOT MATERIALIZED (FROM query_table(source) WHERE _selected(run, chosen)),
_meeting AS NOT MATERIALIZED (FROM _picked_tokens(chosen, condition))
FROM query(if(condition IS NULL OR keys IS NULL, 'FROM _all', format('FROM _all SEMI JOIN _meeting USING ({})', keys)));

-- A view as a user's SELECT sees it. A document or a word stays if any of its tokens does.
CREATE MACRO _picked_view(name, chosen, condition) AS TABLE
FROM _picked('main.' || name, chosen, condition, keys := CASE
    WHEN name IN ('runs', 'vocabulary') THEN NULL
    WHEN name IN ('documents') THEN 'run, doc'
    WHEN name IN ('words') THEN 'run, doc, word_pos'
    ELSE 'run, doc, pos'
END);

-- For analyses of whole documents: those of which a token meets a condition, and the first such place.
CREATE MACRO _picked_documents(chosen, condition) AS TABLE
SELECT run, doc, min(pos) AS pos FROM _picked_tokens(chosen, condition) GROUP BY run, doc;
