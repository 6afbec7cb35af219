-- `by` and `cluster`, written once. docs/own-analyses.md describes `sliced`, which is public.
-- query_table(CASE …) picks a CTE, and the others are never bound, so they cost nothing.

-- A field by its exact name, as a dotted path, or as a path that starts at the `meta` column.
CREATE MACRO _field(meta, path) AS list_transform(
    ['/' || replace(replace(path::VARCHAR, '~', '~0'), '/', '~1')],
    lambda pointer: coalesce(
        json_extract_string(meta, pointer),
        json_extract_string(meta, replace(pointer, '.', '/')),
        json_extract_string(meta, replace(regexp_replace(pointer, '^/meta\.', '/'), '.', '/'))
    )
)[1];

-- The built-in class that `by` names, or NULL.
CREATE MACRO _class_named(field) AS
    nullif(regexp_extract(field::VARCHAR, '^(?:tokens\.)?(token_class|predicted_class|turn)$', 1), '');

CREATE MACRO _text_class(piece, after_word) AS CASE
    WHEN contains(piece, chr(65533)) THEN 'part of a character'
    WHEN regexp_full_match(piece, '<[^\s<>]*\pL[^\s<>]*>') THEN 'special'
    WHEN after_word AND regexp_matches(piece, '^[''’]?[\pL\pM]') THEN 'word continuation'
    WHEN regexp_matches(piece, '\pL') THEN 'word start'
    WHEN regexp_matches(piece, '\pN') THEN 'number'
    WHEN regexp_full_match(piece, '[\s\pZ]*') THEN 'whitespace'
    WHEN piece IS NOT NULL THEN 'punctuation'
END;

CREATE MACRO _gold_warning() AS
    'token_class picks positions by the token that came, so even a perfect model differs from the '
    || 'text within a class. To test a model, use by=predicted_class.';

-- A subset that was picked by its outcome gets no verdict.
CREATE MACRO _is_untestable(warning) AS starts_with(warning, _gold_warning());
CREATE MACRO _if_testable(warning, verdict) AS
    CASE WHEN _is_untestable(warning) THEN 'not testable' ELSE verdict END;

-- Rows with a NULL subset would not meet in a join.
CREATE MACRO _join_key(run, subset) AS concat(len(run), ':', run, ':' || subset);

-- Built-in analyses group by _cell, a number for a subset and cluster together, and take the rest
-- with this. Grouping by the three columns themselves would cost a fifth of a query.
CREATE MACRO _about(s, b, w) AS {subset: any_value(s), in_blocks: any_value(b), warning: any_value(w)};

CREATE MACRO _warnings(one, other) AS nullif(concat_ws(' ', one, other), '');

-- Each document's values of the two fields. A field comes before a built-in class of its name.
CREATE MACRO _labels(chosen, field, cluster_field, only_generated) AS TABLE
WITH _read AS (
    SELECT run, doc, _field(meta, field) AS label, _field(meta, cluster_field) AS member
    FROM _documents WHERE _selected(run, chosen) AND generated >= only_generated AND tokens > 0
),
_fields AS (
    SELECT list(DISTINCT replace(fullkey[3:], '"', '')) AS names
    FROM (
        SELECT json_group_structure(meta) AS shape
        FROM _documents
        WHERE _selected(run, chosen) AND generated >= only_generated AND doc < (SELECT min(doc) + 1000 FROM _read)
    ), json_tree(shape)
    WHERE type <> 'OBJECT' AND NOT contains(fullkey, '[') AND fullkey <> '$'
),
_checked AS (
    SELECT _require(absent IS NULL, format(
        'No document has the field {}. Their fields: {}.{}',
        absent, coalesce(array_to_string(list_sort(names)[:40], ', '), 'none'),
        CASE WHEN absent = field::VARCHAR THEN ' Built in: token_class, predicted_class, turn.' ELSE '' END
    )) AS found
    FROM _fields, (
        SELECT CASE
            WHEN count(*) = 0 THEN NULL
            WHEN count(label) = 0 AND field IS NOT NULL AND _class_named(field) IS NULL THEN field::VARCHAR
            WHEN count(member) = 0 THEN cluster_field::VARCHAR
        END AS absent
        FROM _read
    )
)
SELECT run, doc, label, member, count(label) OVER w = 0 AND _class_named(field) IS NOT NULL AS by_class,
    CASE WHEN cluster_field IS NOT NULL AND count(member) OVER w < count(*) OVER w THEN format(
        '{} of the {} documents of {} lack {}, and each of those is a cluster of its own.',
        count(*) OVER w - count(member) OVER w, count(*) OVER w, run, cluster_field
    ) END AS lacking
FROM _read, _checked WHERE found WINDOW w AS (PARTITION BY run);

-- `source` names a table with run, doc and pos, and two more: clusters are counted within each
-- value of _whole, and blocks are cut by _place. A comparison has its pair as the whole.
CREATE MACRO _split(source, chosen, field, cluster_field, tests_model, only_generated := false) AS TABLE
WITH _turn AS (SELECT run, doc, pos, turn::VARCHAR AS _class FROM _tokens WHERE _selected(run, chosen)),
_text AS (
    SELECT run, doc, pos, _text_class(
        CASE _class_named(field) WHEN 'token_class' THEN token ELSE top1_token END, after_word
    ) AS _class
    FROM (
        SELECT *, lag(regexp_matches(token, '[\pL\pM\pN\x{FFFD}]$'))
            OVER (PARTITION BY run, doc ORDER BY pos) AS after_word
        FROM _tokens WHERE _selected(run, chosen)
    )
),
_classes AS (FROM query_table(CASE _class_named(field) WHEN 'turn' THEN '_turn' ELSE '_text' END)),
_classed AS NOT MATERIALIZED (FROM query_table(source) LEFT JOIN _classes USING (run, doc, pos)),
_unclassed AS NOT MATERIALIZED (SELECT *, NULL::VARCHAR AS _class FROM query_table(source)),
_rows AS NOT MATERIALIZED (
    FROM query_table(CASE WHEN _class_named(field) IS NULL THEN '_unclassed' ELSE '_classed' END)
),
_units AS (
    SELECT *, CASE WHEN by_class THEN _class ELSE label END AS subset,
        dense_rank() OVER (PARTITION BY _whole ORDER BY member, CASE WHEN member IS NULL THEN doc END)
            AS number
    FROM (SELECT _whole, run, doc, _class, bool_and(pos IS NOT NULL) AS placed FROM _rows GROUP BY ALL)
    JOIN _labels(chosen, field, cluster_field, only_generated) USING (run, doc)
    WHERE _require(
        placed OR NOT by_class,
        'Runs with different tokens cannot be compared by ' || field || '. Choose runs with equal ones.'
    )
),
_sized AS (
    SELECT _whole, doc, _class, subset,
        _document_cluster(CASE WHEN cluster_field IS NULL THEN doc ELSE number END) AS _cluster,
        _few_documents(count(DISTINCT number) OVER (PARTITION BY _whole, subset)) AS few,
        few AND cluster_field IS NULL AS in_blocks,
        _warnings(
            CASE WHEN tests_model AND by_class AND _class_named(field) = 'token_class'
                THEN _gold_warning() END,
            _warnings(lacking, CASE WHEN few THEN cluster_field
                || ' gives few clusters, so intervals are rough, and with one cluster there is none.' END)
        ) AS warning
    FROM _units
),
_numbered AS (
    SELECT *, dense_rank() OVER (ORDER BY subset, CASE WHEN in_blocks THEN doc ELSE _cluster END, in_blocks)
        AS _unit
    FROM _sized
)
SELECT r.* EXCLUDE (_whole, _place, _class), s.subset,
    CASE WHEN s.in_blocks THEN _block_cluster(r.doc, r._place) ELSE s._cluster END AS cluster_id,
    s.in_blocks, s.warning, _block_cluster(s._unit, r._place * s.in_blocks::INTEGER) AS _cell
FROM _rows r JOIN _numbered s
    ON r._whole = s._whole AND r.doc = s.doc AND r._class IS NOT DISTINCT FROM s._class;

CREATE MACRO sliced(source, runs := NULL, "by" := NULL, cluster := NULL, tests_model := true) AS TABLE
WITH _stored AS NOT MATERIALIZED (
    SELECT t.* EXCLUDE (cluster, in_blocks), NULL::VARCHAR AS subset, t.cluster AS cluster_id,
        t.in_blocks, NULL::VARCHAR AS warning, t.cluster AS _cell
    FROM query_table('_' || source) t WHERE _selected(run, runs)
),
_given AS NOT MATERIALIZED (
    SELECT COLUMNS(lambda c: c NOT IN ('subset', 'cluster_id', 'in_blocks', 'warning', '_cell')),
        run AS _whole, pos AS _place
    FROM query_table(CASE WHEN source IN ('tokens', 'pairs') THEN '_stored' ELSE source END)
    WHERE _selected(run, runs)
),
_divided AS NOT MATERIALIZED (FROM _split('_given', runs, "by", cluster, tests_model))
FROM query_table(CASE
    WHEN source IN ('tokens', 'pairs') AND "by" IS NULL AND cluster IS NULL THEN '_stored' ELSE '_divided'
END);

-- The same for the rows of two runs side by side. `source` is as for _split, and also has `few`.
CREATE MACRO _sliced_comparison(source, chosen, field, cluster_field) AS TABLE
WITH _together AS NOT MATERIALIZED (
    SELECT *, NULL::VARCHAR AS subset, few AS in_blocks, NULL::VARCHAR AS warning,
        CASE WHEN few THEN _block_cluster(doc, _place) ELSE _document_cluster(doc) END AS _cell,
        _cell AS cluster_id
    FROM query_table(source)
),
_apart AS NOT MATERIALIZED (FROM _split(source, chosen, field, cluster_field, false))
FROM query_table(CASE WHEN field IS NULL AND cluster_field IS NULL THEN '_together' ELSE '_apart' END);
