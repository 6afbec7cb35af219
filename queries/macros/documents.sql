-- Lists of documents and passages.

-- A number to sort by. `sort` is one of `names`, with a minus before it or desc after it to reverse.
CREATE MACRO _sort_key(sort, names, figures) AS
    if(regexp_matches(lower(sort), '^\s*-|\sdesc\s*$'), -1, 1) * figures[coalesce(
        list_position(names, regexp_replace(lower(sort), '^\s*-?\s*|(\s+(asc|desc))?\s*$', '', 'g')),
        error('sort must be one of ' || array_to_string(names, ', ') || ', with a minus before it for the largest first.')
    )];

CREATE MACRO _within_limit(place, most) AS most IS NULL OR (_require_count(most, 'limit', 1e15::BIGINT) AND place <= most);

-- So that which of several equal cases are listed does not depend on the order of reading.
CREATE MACRO _tie_broken(size, doc, place) AS size + 1e-11 * _priority(doc, place);

-- Bytes of a text, less any split character at either end. DuckDB 1.5's decode(…, 'ignore') lets
-- one through at the end, so the whole characters are picked out by their lead bytes, in hex.
CREATE MACRO _excerpt(text, low, high) AS decode(unhex(regexp_extract(
    hex(encode(text)[greatest(low, 0) + 1 : high]),
    '^(?:[89AB].)*((?:[0-7].|[CD]...|E.....|F.......)*)', 1
)));

-- A document's first scored words. In a conversation, others' words come before them.
CREATE MACRO _openings_of(chosen) AS TABLE
WITH _spoken AS (
    SELECT run, doc, min(byte_start) AS low FROM _tokens WHERE _selected(run, chosen) AND pos = 0 AND turn IS NOT NULL GROUP BY run, doc
)
SELECT run, doc, meta, left(if(low > 0, _excerpt(text, low, low + 96), text), 24) AS opening
FROM (FROM _documents WHERE _selected(run, chosen)) LEFT JOIN _spoken USING (run, doc);

-- Each document as the record that it was read from, under the same field names.
CREATE MACRO records(runs := NULL) AS TABLE
WITH _named AS (
    SELECT run, prompts_id IS NOT NULL AS is_sample, coalesce(len(variations ->> 'prompt_separator'), 0) AS added,
        if(prompts_id IS NULL, corpus_options, '{}') AS options
    FROM main.runs
)
SELECT run, doc, json_merge_patch(meta, CASE
    WHEN json_exists(source, '$.messages') THEN
        json_object(coalesce(options ->> 'messages_field', 'messages'), source -> 'messages', 'tools', source -> 'tools')
    WHEN source IS NOT NULL AND NOT is_sample THEN
        json_object(coalesce(options ->> 'ids_field', 'ids'), source -> 'ids')
        .json_merge_patch(_optional(options ->> 'prompt_ids_field', source -> 'prompt_ids'))
    ELSE json_object(coalesce(options ->> 'text_field', 'text'), text[1 + if(prompt <> '', added, 0):])
        .json_merge_patch(_optional(
            -- Several fields are still in meta.
            if(json_type(options, 'prompt_field') = 'ARRAY', NULL, coalesce(options ->> 'prompt_field', 'prompt')), to_json(prompt)
        ))
        .json_merge_patch(coalesce(source, '{}'))
END) AS record
FROM _documents JOIN _named USING (run) WHERE _selected(run, runs);

CREATE MACRO _optional(name, value) AS CASE WHEN name IS NULL OR value IS NULL THEN '{}'::JSON ELSE json_object(name, value) END;
