-- Title: Subsets

-- For each name in `by`, the built-in class that it names, or NULL.
CREATE MACRO _classes_in(fields) AS list_transform(_listed(fields, true), lambda _n:
    nullif(regexp_extract(_n, '^(?:tokens\.)?(token_class|predicted_class|turn|context)$', 1), '')
);

-- For each name in `by`, the field of a token's word, or else its class.
CREATE MACRO _token_classes(runs, "by") AS TABLE
WITH _read AS (
    SELECT *, ceil(log2(context))::INTEGER AS band,
        lag(regexp_matches(token, '[\pL\pM\pN\x{FFFD}]$'))
            OVER (PARTITION BY run, doc ORDER BY pos) AS after_word
    FROM stored('tokens') WHERE has_words OR list_count(_classes_in("by")) > 0
)
SELECT run, doc, pos, list_transform(_classes_in("by"), lambda _class, _i: coalesce(
    field(fields, _listed("by", true)[_i]),
    CASE _class
        WHEN 'turn' THEN turn::VARCHAR
        WHEN 'context' THEN concat(if(band > 1, ((1 << band) // 2 + 1) || '-', ''), 1 << band)
    END,
    list_transform(
        [CASE _class WHEN 'token_class' THEN token WHEN 'predicted_class' THEN top1_token END],
        lambda _piece: CASE
            WHEN contains(_piece, chr(65533)) THEN 'part of a character'
            WHEN regexp_full_match(_piece, '<[^\s<>]*\pL[^\s<>]*>') THEN 'special'
            WHEN after_word AND regexp_matches(_piece, '^[''’]?[\pL\pM]') THEN 'word continuation'
            WHEN regexp_matches(_piece, '\pL') THEN 'word start'
            WHEN regexp_matches(_piece, '\pN') THEN 'number'
            WHEN regexp_full_match(_piece, '[\s\pZ]*') THEN 'whitespace'
            WHEN _piece IS NOT NULL THEN 'punctuation'
        END
    )[1]
)) AS _classes
FROM _read LEFT JOIN (FROM _word_fields WHERE _selected(run, runs)) USING (run, doc, word_pos);

-- Adds a subset and a value of `cluster` to each row of `units`, which has run, doc and _classes.
CREATE MACRO _labelled(units, of_documents, runs, "by", cluster, "where") AS TABLE
WITH _asked AS (SELECT _listed("by", true) AS names, _classes_in("by") AS classes),
_read AS (
    SELECT run, doc, has_words, meta, field(meta, cluster) AS member,
        list_transform(_listed("by", true), lambda _n: field(meta, _n)) AS labels,
        field(meta, "by") AS whole_label -- a field's own name may hold a comma
    FROM stored('documents') SEMI JOIN query_table(units) USING (run) WHERE tokens > 0
),
_of_words AS ( -- the fields that differ within a document, each of which tells of the word
    SELECT run, list(DISTINCT name) AS word_names
    FROM (
        SELECT run, meta, unnest(json_keys(fields)) AS name
        FROM (FROM _word_fields WHERE _selected(run, runs)) JOIN _read USING (run, doc)
    )
    WHERE NOT list_contains(json_keys(meta), name) GROUP BY run
),
_of_runs AS (
    SELECT run, count(*) AS documents, count(member) AS members,
        count(whole_label) > 0 AS has_whole, any_value(has_words) AS has_words,
        coalesce(any_value(word_names), []) AS word_names,
        list(DISTINCT list_filter(names, lambda _n, _i: labels[_i] IS NOT NULL)).flatten() AS found
    FROM _read LEFT JOIN _of_words USING (run), _asked GROUP BY run
),
_of_all AS (
    SELECT flatten(list(word_names)) AS word_names, flatten(list(found)) AS found,
        bool_or(has_whole) AS has_whole, sum(members) AS members
    FROM _of_runs
),
_known AS (
    SELECT list(replace(fullkey[3:], '"', '')) AS known
    FROM (
        SELECT json_group_structure(meta) AS shape
        FROM _read WHERE doc < (SELECT min(doc) + 1000 FROM _read)
    ), json_tree(shape)
    WHERE type <> 'OBJECT' AND NOT contains(fullkey, '[') AND fullkey <> '$'
),
_checked AS (
    SELECT list_filter(names, lambda _n, _i: NOT has_whole AND classes[_i] IS NULL
            AND NOT list_has_any(found || word_names, [_n, split_part(_n, '.', 1), _n[6:]])
        )[1] AS unknown_by,
        list_filter(names, lambda _n, _i:
            NOT has_whole AND classes[_i] IS NOT NULL AND NOT list_contains(found, _n)
        )[1] AS of_tokens,
        CASE
            WHEN unknown_by IS NOT NULL OR (cluster IS NOT NULL AND members = 0) THEN error(format(
                'No document has the field {}. Their fields: {}.{}',
                coalesce(unknown_by, cluster::VARCHAR),
                coalesce(list_distinct(known || word_names).list_sort().list_slice(1, 40)
                    .list_aggregate('string_agg', ', '), 'none'),
                if(unknown_by IS NULL, '',
                    ' Built in: token_class, predicted_class, turn, context.')
            ))
            WHEN of_documents AND of_tokens IS NOT NULL THEN error(format(
                'This analysis counts whole documents, and {} differs within one. '
                || 'Split by a field, or keep the documents that have some token with where.',
                of_tokens
            ))
            ELSE true
        END AS is_known
    FROM _of_all, _known, _asked
),
_described AS (
    SELECT run,
        -- A run's own field comes before a built-in class of its name.
        [list_contains(found, _n) AND NOT has_words FOR _n IN names] AS are_fields,
        _mentions("where", $OUTCOME_COLUMNS) OR list_bool_or(
            list_transform(names, lambda _n, _i:
                classes[_i] = 'token_class' AND NOT list_contains(found, _n)
            ) || list_transform(word_names, lambda _n: regexp_matches(
                concat_ws(' ', "by", "where"), '(^|\W)' || regexp_escape(_n) || '(\W|$)'
            ))
        ) IS TRUE AS by_outcome,
        CASE WHEN cluster IS NOT NULL AND members < documents THEN format(
            '{} of the {} documents of {} lack {}, and each of those is a cluster of its own.',
            documents - members, documents, run, cluster
        ) END AS lacking
    FROM _of_runs, _checked, _asked WHERE is_known
),
_valued AS (
    SELECT *, list_transform(labels, lambda _label, _i:
        if(are_fields[_i], _label, coalesce(_classes[_i], _label))
    ) AS parts
    FROM query_table(units) JOIN _read USING (run, doc) JOIN _described USING (run)
)
SELECT run, doc, _partner, _classes, _copy_for, _link, size, member, by_outcome, lacking, CASE
    WHEN len(parts) = 1 THEN parts[1]
    WHEN whole_label IS NOT NULL OR list_count(parts) = 0 THEN whole_label
    ELSE list_transform(parts, lambda _part: -- quoted if it could be misread among others
        if(contains(_part, ',') OR _part = 'NULL', to_json(_part)::VARCHAR, ifnull(_part, 'NULL'))
    ).list_aggregate('string_agg', ', ')
END AS subset
FROM _valued;
