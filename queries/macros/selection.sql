-- Which rows an analysis reads, and how it groups them.

CREATE MACRO _selected(run, runs) AS runs IS NULL OR list_contains(runs::VARCHAR[], run);

CREATE MACRO _require(condition, message) AS CASE WHEN condition THEN true ELSE error(message) END;

CREATE MACRO _require_count(value, name, most) AS _require(
    value::DOUBLE BETWEEN 1 AND most AND value::DOUBLE = floor(value::DOUBLE),
    name || ' must be a whole number from 1 to ' || most || '.'
);

-- A DOUBLE: casting every row would cost a tenth of the query.
CREATE MACRO _equal_width_bin(probability, bins) AS least(trunc(probability * bins), bins - 1);

-- Runs in the order given, else by name.
CREATE MACRO _comes_before(first_run, second_run, runs) AS coalesce(
    list_position(runs::VARCHAR[], first_run) < list_position(runs::VARCHAR[], second_run),
    first_run < second_run
);

-- A field by its exact name, as a dotted path, or as a path that starts at the `meta` column.
CREATE MACRO _field(meta, path) AS list_transform(
    ['/' || replace(replace(path::VARCHAR, '~', '~0'), '/', '~1')],
    lambda pointer: coalesce(
        json_extract_string(meta, pointer),
        json_extract_string(meta, replace(pointer, '.', '/')),
        json_extract_string(meta, replace(regexp_replace(pointer, '^/meta\.', '/'), '.', '/'))
    )
)[1];

-- Tokens, each with its document's value of a field. A subset of few documents gets blocks.
CREATE MACRO _subsets(chosen, field) AS TABLE
WITH labelled AS (
    SELECT run, doc, meta, _field(meta, field) AS subset
    FROM _documents WHERE _selected(run, chosen) AND tokens > 0
),
checked AS (
    SELECT _require(
        count(subset) > 0 OR count(*) = 0,
        'No document has the field ' || field || '. The first has: ' || json_structure(first(meta))
    ) AS found
    FROM labelled
),
sized AS (
    SELECT run, doc, subset, _few_documents(count(*) OVER (PARTITION BY run, subset)) AS few
    FROM labelled, checked WHERE found
)
SELECT *, NULL::VARCHAR AS subset FROM _tokens WHERE field IS NULL AND _selected(run, chosen)
UNION ALL
SELECT
    t.* REPLACE (
        CASE WHEN few THEN _block_cluster(doc, pos) ELSE _document_cluster(doc) END AS cluster,
        few AS in_blocks
    ),
    subset
FROM _tokens t JOIN sized USING (run, doc)
WHERE field IS NOT NULL AND _selected(t.run, chosen);

CREATE MACRO _excerpt(text, low, high) AS decode(encode(text)[greatest(low, 0) + 1 : high], 'ignore');
