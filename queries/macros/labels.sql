-- The values that `by` and `cluster` name: fields of documents and words, and classes of tokens.

-- A field by its exact name, as a dotted path, or as a path that starts at the `meta` column.
CREATE MACRO _field(meta, path) AS list_transform(
    ['/' || replace(replace(path::VARCHAR, '~', '~0'), '/', '~1')],
    lambda _pointer: coalesce(
        json_extract_string(meta, _pointer),
        json_extract_string(meta, replace(_pointer, '.', '/')),
        json_extract_string(meta, replace(regexp_replace(_pointer, '^/meta\.', '/'), '.', '/'))
    )
)[1];

-- `by` is a list, or names with commas between them.
CREATE MACRO _names_in(fields) AS
    if(ends_with(typeof(fields), '[]'), _listed(fields), regexp_split_to_array(fields::VARCHAR, '\s*,\s*'));

-- The built-in class of a name, or NULL.
CREATE MACRO _class_named(name) AS
    nullif(regexp_extract(name, '^(?:tokens\.)?(token_class|predicted_class|turn|context)$', 1), '');
CREATE MACRO _names_a_class(names) AS coalesce(list_count(list_transform(names, lambda _n: _class_named(_n))) > 0, false);

CREATE MACRO _text_class(piece, after_word) AS CASE
    WHEN contains(piece, chr(65533)) THEN 'part of a character'
    WHEN regexp_full_match(piece, '<[^\s<>]*\pL[^\s<>]*>') THEN 'special'
    WHEN after_word AND regexp_matches(piece, '^[''’]?[\pL\pM]') THEN 'word continuation'
    WHEN regexp_matches(piece, '\pL') THEN 'word start'
    WHEN regexp_matches(piece, '\pN') THEN 'number'
    WHEN regexp_full_match(piece, '[\s\pZ]*') THEN 'whitespace'
    WHEN piece IS NOT NULL THEN 'punctuation'
END;

-- Band b has the numbers above 2^(b - 1), up to 2^b.
CREATE MACRO _band(number) AS ceil(log2(number))::INTEGER;
CREATE MACRO _band_low(b) AS (1 << b) // 2 + 1;
CREATE MACRO _band_high(b) AS 1 << b;
CREATE MACRO _band_name(b) AS concat(if(b > 1, _band_low(b) || '-', ''), _band_high(b));

-- For each name, the field of the token's word or else its class. Without either it has no rows.
CREATE MACRO _token_classes(chosen, names) AS TABLE
SELECT run, doc, pos, list_transform(names, lambda _n: coalesce(_field(fields, _n), CASE _class_named(_n)
    WHEN 'token_class' THEN _text_class(token, after_word)
    WHEN 'predicted_class' THEN _text_class(top1_token, after_word)
    WHEN 'turn' THEN turn::VARCHAR
    WHEN 'context' THEN _band_name(_band(context))
END)) AS _classes
FROM (
    SELECT *, lag(regexp_matches(token, '[\pL\pM\pN\x{FFFD}]$')) OVER (PARTITION BY run, doc ORDER BY pos) AS after_word
    FROM _tokens WHERE _selected(run, chosen) AND names IS NOT NULL AND (has_words OR _names_a_class(names))
) LEFT JOIN _word_fields(chosen) USING (run, doc, word_pos);

-- The documents of the runs in `source`, with their prompts and their values of the fields.
CREATE MACRO _labels(source, chosen, fields, cluster_field, condition) AS TABLE
WITH _read AS (
    SELECT run, doc, doc // samples AS prompt, samples, has_words, meta, _field(meta, cluster_field) AS member,
        list_transform(_names_in(fields), lambda _n: _field(meta, _n)) AS labels,
        _field(meta, fields) AS whole_label -- a field's own name may hold a comma
    FROM _documents SEMI JOIN query_table(source) USING (run) WHERE _selected(run, chosen) AND tokens > 0
),
-- The fields that differ within a document. Each tells of the word that came.
_of_words AS (
    SELECT run, list(DISTINCT name) AS word_names
    FROM (SELECT run, meta, unnest(json_keys(w.fields)) AS name FROM _word_fields(chosen) w JOIN _read USING (run, doc))
    WHERE NOT list_contains(json_keys(meta), name) GROUP BY run
),
_of_runs AS (
    SELECT run, count(*) AS documents, count(member) AS members, count(whole_label) > 0 AS has_whole,
        any_value(has_words) AS has_words, coalesce(any_value(word_names), []) AS word_names,
        list_distinct(flatten(list(DISTINCT list_filter(_names_in(fields), lambda _n, _i: labels[_i] IS NOT NULL)))) AS found
    FROM _read LEFT JOIN _of_words USING (run) GROUP BY run
),
_absent AS (
    SELECT flatten(list(word_names)) AS word_names, flatten(list(found)) AS found, bool_or(has_whole) AS has_whole,
        sum(members) AS members
    FROM _of_runs
),
_known AS (
    SELECT list(replace(fullkey[3:], '"', '')) AS names
    FROM (SELECT json_group_structure(meta) AS shape FROM _read WHERE doc < (SELECT min(doc) + 1000 FROM _read)), json_tree(shape)
    WHERE type <> 'OBJECT' AND NOT contains(fullkey, '[') AND fullkey <> '$'
),
_checked AS (
    SELECT CASE WHEN NOT has_whole THEN list_filter(_names_in(fields), lambda _n:
            _class_named(_n) IS NULL AND NOT list_has_any(found || word_names, [_n, split_part(_n, '.', 1), _n[6:]])
        )[1] END AS unknown_by,
        _require(unknown_by IS NULL AND (cluster_field IS NULL OR members IS DISTINCT FROM 0), format(
            'No document has the field {}. Their fields: {}.{}', coalesce(unknown_by, cluster_field::VARCHAR),
            coalesce(list_aggregate(list_sort(list_distinct(names || word_names))[:40], 'string_agg', ', '), 'none'),
            if(unknown_by IS NULL, '', ' Built in: token_class, predicted_class, turn, context.')
        )) AS is_known
    FROM _absent, _known
),
_described AS (
    SELECT run,
        -- A run's own field comes before a built-in class of its name.
        list_transform(_names_in(fields), lambda _n: list_contains(found, _n) AND NOT has_words) AS are_fields,
        _mentions(condition, _outcome_columns()) OR coalesce(list_bool_or(
            list_transform(_names_in(fields), lambda _n: _class_named(_n) = 'token_class' AND NOT list_contains(found, _n))
            || list_transform(word_names, lambda _n:
                regexp_matches(concat_ws(' ', fields, condition), '(^|\W)' || regexp_escape(_n) || '(\W|$)'))
        ), false) AS by_outcome,
        CASE WHEN cluster_field IS NOT NULL AND members < documents THEN format(
            '{} of the {} documents of {} lack {}, and each of those is a cluster of its own.',
            documents - members, documents, run, cluster_field
        ) END AS lacking
    FROM _of_runs, _checked WHERE is_known
)
SELECT run, doc, prompt, samples, member, labels, whole_label, are_fields, by_outcome, lacking FROM _read JOIN _described USING (run);

-- One value as it is. Several are joined by commas, with quotation marks around any that has one.
CREATE MACRO _subset_of(classes, labels, are_fields, whole_label) AS list_transform(
    [list_transform(labels, lambda _label, _i: if(are_fields[_i], _label, coalesce(classes[_i], _label)))],
    lambda _values: CASE
        WHEN len(_values) = 1 THEN _values[1]
        WHEN whole_label IS NOT NULL OR list_count(_values) = 0 THEN whole_label
        ELSE list_aggregate(list_transform(_values, lambda _v:
            if(contains(_v, ',') OR _v = 'NULL', to_json(_v)::VARCHAR, coalesce(_v, 'NULL'))
        ), 'string_agg', ', ')
    END
)[1];

-- A key by which q4 comes before q16.
CREATE MACRO _natural(label) AS
    regexp_replace(regexp_replace(lower(label), '\d+', '00000000000000000000\0', 'g'), '0*(\d{20})', '\1', 'g');

-- The number in a label such as 1000, step1000, 70m or 1.4B.
CREATE MACRO _number_in(label) AS coalesce(TRY_CAST(label AS DOUBLE), list_transform(
    [regexp_extract(lower(label), '^[a-z_ -]*?(\d+(?:\.\d+)?)([kmbt]?)$', ['digits', 'unit'])],
    lambda _m: TRY_CAST(_m.digits AS DOUBLE) * 1000 ^ if(_m.unit = '', 0, strpos('kmbt', _m.unit))
)[1]);
