-- Title: Strata and clusters

-- Gives a key for sorting labels, by which q4 comes before q16.
CREATE MACRO natural_key(label) AS
    lower(label).regexp_replace('\d+', '00000000000000000000\0', 'g')
        .regexp_replace('0*(\d{20})', '\1', 'g');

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

-- Links each document to its counterpart in the baseline. A record that occurs several times, as
-- the samples of a prompt do, is matched in order, so both sides have equally many.
CREATE MACRO _counterparts(of_documents, runs, "by", "where", baseline) AS TABLE
WITH _chats AS (
    SELECT run, doc, record_id, tokens_id FROM stored('documents')
    WHERE source IS NOT NULL AND prompt IS NULL AND NOT generated
),
_replied AS ( -- a conversation is the baseline's if it has its number and its replies
    SELECT a.run, doc, b.record_id AS replied_id
    FROM _chats a JOIN _chats b USING (doc, tokens_id) WHERE b.run = baseline
),
_numbered AS (
    SELECT run, doc, prompt_id, coalesce(replied_id, d.record_id) AS record_id, text_id, is_cut,
        replied_id, d.samples, has_words, tokenizer_id, new_tokens,
        CASE WHEN generated THEN corpus_id END AS drawing, row_number()
            OVER (PARTITION BY run, coalesce(replied_id, d.record_id) ORDER BY doc) AS occurrence
    FROM stored('documents') d JOIN main.runs USING (run) LEFT JOIN _replied USING (run, doc)
    QUALIFY sum(d.tokens) OVER (PARTITION BY run, prompt_id) > 0
),
_matched AS (
    SELECT a.run, a.doc, b.doc AS counterpart, b.prompt_id AS number, a.has_words,
        least(a.samples, b.samples) AS samples, a.is_cut OR b.is_cut AS is_cut,
        a.tokenizer_id = b.tokenizer_id AS is_alike,
        bool_and(
            (a.text_id = b.text_id OR a.replied_id IS NOT NULL)
            AND a.drawing IS NOT DISTINCT FROM b.drawing
        ) OVER (PARTITION BY a.run) AS same_texts,
        CASE WHEN a.new_tokens <> b.new_tokens THEN least(a.new_tokens, b.new_tokens) END AS reach
    FROM _numbered a JOIN _numbered b USING (record_id, occurrence) WHERE b.run = baseline
)
SELECT run, doc, counterpart, reach, same_texts,
    same_texts AND is_alike AND NOT of_documents AS same_tokens, {
    counterpart: counterpart, number: number, samples: samples,
    note: CASE
        WHEN reach IS NOT NULL THEN format(
            '{} and the baseline differ in --new-tokens. Only the first {} tokens of a sample '
            || 'count, but figures of whole texts, such as diversity, differ by length too.',
            run, reach
        )
        WHEN is_alike OR of_documents THEN NULL
        WHEN same_texts AND splits_tokens(has_words) THEN error(format(
            '{} has other tokens than the baseline, so by and where can only name documents.', run
        ))
        ELSE run || ' has another tokenizer than the baseline, so figures per token do not compare.'
    END
} AS _link
FROM _matched WHERE same_tokens OR NOT is_cut;

-- Keeps those of the `chosen` rows that the baseline has too, and gives each run its own copy of
-- the baseline's rows. On the same texts, that copy follows the run's choice and classes. Otherwise
-- the baseline's rows are chosen on their own. A run with nothing in common stays, without a copy.
CREATE MACRO _with_baseline(chosen, unchosen, of_documents, runs, "by", "where", baseline) AS TABLE
WITH _theirs AS NOT MATERIALIZED (FROM query_table(unchosen) WHERE run = baseline),
-- A join by position is slow. So hashes find the documents that can be taken whole.
_hashed_ids AS (
    SELECT run, doc, sum(hash(pos, token_id)) AS ids FROM stored('tokens')
    GROUP BY run, doc HAVING count(gold_logprob) = count(*)
),
_hashed_ours AS (
    SELECT run, doc, sum(hash(pos)) AS places, min(hash(_classes)) = max(hash(_classes)) AS is_one
    FROM query_table(chosen) GROUP BY run, doc
),
_hashed_theirs AS (SELECT doc, sum(hash(pos)) AS places FROM _theirs GROUP BY doc),
_compared AS (
    SELECT l.*, same_tokens AND a.places IS NOT NULL
        AND (is_one AND a.places = b.places AND x.ids = y.ids) IS NOT TRUE AS by_position
    FROM _counterparts(of_documents) l
    LEFT JOIN _hashed_ours a USING (run, doc) LEFT JOIN _hashed_ids x USING (run, doc)
    LEFT JOIN _hashed_theirs b ON b.doc = l.counterpart
    LEFT JOIN _hashed_ids y ON y.run = baseline AND y.doc = l.counterpart
    WHERE EXISTS (FROM _hashed_theirs) AND l.run IN (SELECT run FROM _hashed_ours)
        AND (b.places IS NOT NULL OR NOT same_texts)
),
-- The list makes DuckDB hash the links and not the rows, as in `sliced`.
_links AS MATERIALIZED (SELECT unnest(list(_compared), max_depth := 2) FROM _compared),
_scored AS NOT MATERIALIZED (FROM stored('tokens') WHERE gold_logprob IS NOT NULL),
-- Each step is materialised, or DuckDB may join all documents by their positions first.
_places AS MATERIALIZED (
    SELECT run, doc, pos, token_id, counterpart FROM _links JOIN _scored USING (run, doc)
    WHERE by_position
),
_shared AS MATERIALIZED (
    SELECT a.run, a.doc, a.pos AS _at FROM _places a
    SEMI JOIN _scored b ON b.run = baseline AND b.doc = a.counterpart AND b.pos = a.pos
        AND b.token_id IS NOT DISTINCT FROM a.token_id
    SEMI JOIN _theirs t ON t.doc = a.counterpart AND t.pos = a.pos
    UNION ALL SELECT run, doc, -1 FROM _links WHERE NOT by_position -- the whole document
),
_linked_rows AS NOT MATERIALIZED (
    SELECT r.*, if(by_position, r.pos, -1) AS _at, same_texts AS _follows, _link
    FROM query_table(chosen) r JOIN _links l USING (run, doc)
    WHERE l.reach IS NULL OR r.pos < l.reach
),
_ours AS NOT MATERIALIZED (FROM _linked_rows SEMI JOIN _shared USING (run, doc, _at)),
_followed AS MATERIALIZED (
    SELECT DISTINCT run AS _copy_for, _link.counterpart AS doc, _at, _classes, _link
    FROM _ours WHERE run <> baseline AND _follows
)
SELECT * EXCLUDE (_at, _follows) FROM _ours
UNION ALL BY NAME FROM query_table(chosen)
WHERE NOT list_contains((SELECT coalesce(list(DISTINCT run), []) FROM _shared), run)
UNION ALL BY NAME SELECT t.* EXCLUDE (_at), _classes, _copy_for, _link
FROM (SELECT *, unnest([pos, -1]) AS _at FROM _theirs) t JOIN _followed USING (doc, _at)
UNION ALL BY NAME SELECT r.*, l.run AS _copy_for, l._link
FROM query_table(chosen) r JOIN _links l ON r.run = baseline AND r.doc = l.counterpart
WHERE NOT same_texts AND (l.reach IS NULL OR r.pos < l.reach);

-- The picked rows of any source, with the second run that each belongs to and its place in a block.
CREATE MACRO _placed(source, runs := NULL, "where" := NULL) AS TABLE
WITH _in_tokens AS NOT MATERIALIZED (
    SELECT * EXCLUDE (cluster, in_blocks), NULL::VARCHAR AS _partner, pos AS _place
    FROM picked('tokens')
),
_in_pairs AS NOT MATERIALIZED (
    SELECT * EXCLUDE (cluster, in_blocks), oracle_run AS _partner, pos AS _place FROM picked(source)
),
_in_a_table AS NOT MATERIALIZED (
    SELECT COLUMNS(lambda _c: NOT list_contains($SLICED_COLUMNS, _c)),
        partner_run AS _partner, coalesce(block_pos, pos) AS _place
    FROM (
        FROM picked(source) UNION ALL BY NAME
        SELECT NULL::VARCHAR AS partner_run, NULL::BIGINT AS block_pos WHERE false
    )
)
FROM query_table(if(source IN ('tokens', 'pairs'), '_in_' || source, '_in_a_table'));

-- Gives the rows of `source` that meet `where`, each with its `stratum`, its `cluster_id` and its
-- `prompt_id`. `source` names a view, or a table with `run`, `doc` and `pos`; 'tokens' and 'pairs'
-- always mean the views. If a table's rows belong to a second run too, name that in `partner_run`.
-- If its blocks are not to be cut by `pos`, give the place in `block_pos`.
--
-- Pass `tests_model := false` unless the analysis tests the model against the text. Pass
-- `of_documents := true` if each row stands for a whole document, which `by` then cannot split.
-- The columns `subset`, `in_blocks` and `warning` repeat those of the stratum. With a baseline,
-- `counterpart` is the number that a row's document has there, and otherwise its own.
CREATE MACRO sliced(
    source, runs := NULL, "by" := NULL, cluster := NULL, tests_model := true, "where" := NULL,
    baseline := NULL, of_documents := false
) AS TABLE
-- Of these tables, only the ones that the last line needs are bound.
WITH _of_tokens AS NOT MATERIALIZED (SELECT *, NULL::VARCHAR AS _partner FROM picked('tokens')),
_of_pairs AS NOT MATERIALIZED (SELECT *, oracle_run AS _partner FROM picked(source)),
-- With nothing to split or pick by, the views know each row's cluster already.
_whole AS NOT MATERIALIZED (
    SELECT t.* EXCLUDE (cluster, in_blocks, _partner), t.cluster AS cluster_id,
        doc // samples AS prompt_id, doc AS counterpart, {
            run: run, partner: _partner, place: NULL::VARCHAR, subset: NULL::VARCHAR,
            copy_for: NULL::VARCHAR, in_blocks: t.in_blocks, testable: true,
            warning: NULL::VARCHAR, samples: samples, size: output_rows
        } AS stratum
    FROM query_table('_of_' || source) t
),
_source AS NOT MATERIALIZED (FROM _placed(source)),
_unclassed AS NOT MATERIALIZED (SELECT *, NULL::VARCHAR[] AS _classes FROM _source),
_classed AS NOT MATERIALIZED (FROM _source LEFT JOIN _token_classes() USING (run, doc, pos)),
_chosen AS NOT MATERIALIZED (FROM query_table(if("by" IS NULL, '_unclassed', '_classed'))),
_unchosen AS NOT MATERIALIZED (FROM _placed(source, "where" := NULL)),
_unpaired AS NOT MATERIALIZED (
    SELECT *, NULL::VARCHAR AS _copy_for,
        NULL::STRUCT(counterpart BIGINT, number BIGINT, samples INTEGER, note VARCHAR) AS _link
    FROM _chosen
),
_paired AS NOT MATERIALIZED (FROM _with_baseline('_chosen', '_unchosen', of_documents)),
_rows AS NOT MATERIALIZED (FROM query_table(if(baseline IS NULL, '_unpaired', '_paired'))),
_units AS (
    SELECT run, doc, _partner, _classes, _copy_for, any_value(_link) AS _link, count(*) AS size
    FROM _rows GROUP BY ALL
),
_in_subsets AS (FROM _labelled('_units', of_documents)),
_in_one AS (
    SELECT *, NULL::VARCHAR AS member, false AS by_outcome, NULL::VARCHAR AS lacking,
        NULL::VARCHAR AS subset
    FROM _units
),
_counted AS (
    SELECT u.*, prompt_id, coalesce(_link.samples, samples) AS samples,
        coalesce(_link.counterpart, doc) AS counterpart,
        coalesce(_link.number, prompt_id) AS number,
        (if(member IS NULL, hash(number, 0), hash(member)) >> 1)::BIGINT AS unit,
        count(DISTINCT unit) OVER (
            PARTITION BY coalesce(_copy_for, run), if(baseline IS NULL, _partner, NULL), subset
        ) AS units,
        sum(size) OVER (PARTITION BY run, _partner, subset, _copy_for)::BIGINT AS stratum_size
    FROM query_table(
        if("by" IS NULL AND cluster IS NULL AND "where" IS NULL, '_in_one', '_in_subsets')
    ) u JOIN stored('documents') USING (run, doc)
),
_strata AS (
    SELECT run, doc, _partner, _classes, _copy_for, prompt_id, counterpart, number, unit, units, {
        run: run, partner: _partner, place: natural_key(subset), subset: subset,
        copy_for: _copy_for, in_blocks: units < $FEWEST_PROMPTS AND cluster IS NULL,
        testable: NOT (tests_model AND by_outcome),
        warning: nullif(concat_ws(' ',
            CASE WHEN tests_model AND by_outcome THEN
                'these positions are picked by the token that came, as with token_class, so even '
                || 'a perfect model differs from the text there. To test a model, pick by what '
                || 'came before, or use by=predicted_class.'
            END,
            lacking, _link.note,
            CASE WHEN units < $FEWEST_PROMPTS THEN cluster
                || ' gives few clusters, so intervals are rough, and under three there is none.'
            END
        ), ''),
        samples: samples, size: stratum_size
    } AS stratum
    FROM _counted
),
-- DuckDB overestimates this table, and would hash all the rows to join them with it. It takes a
-- table that has passed through a list to be small.
_few_strata AS (SELECT unnest(list(_strata), max_depth := 2) FROM _strata),
_divided AS NOT MATERIALIZED (
    SELECT r.* EXCLUDE (_partner, _place, _classes, _copy_for, _link),
        s.stratum, s.prompt_id, s.counterpart, CASE
            WHEN cluster IS NULL THEN _cluster(s.number, s.counterpart, r._place, s.units)
            WHEN s.units >= $MOST_CLUSTERS THEN s.unit % $MOST_CLUSTERS
            ELSE s.unit
        END AS cluster_id
    FROM _rows r JOIN _few_strata s ON r.run = s.run AND r.doc = s.doc
        AND r._partner IS NOT DISTINCT FROM s._partner
        AND r._classes IS NOT DISTINCT FROM s._classes
        AND r._copy_for IS NOT DISTINCT FROM s._copy_for
)
SELECT *, stratum.subset, stratum.in_blocks, stratum.warning FROM query_table(if(
    source IN ('tokens', 'pairs') AND _views_know_clusters()
        AND "by" IS NULL AND cluster IS NULL AND "where" IS NULL AND baseline IS NULL,
    '_whole', '_divided'
));

-- Says whether two strata from different calls of `sliced` are about the same run and subset.
CREATE MACRO same_subset(one, other) AS one.run = other.run
    AND one.subset IS NOT DISTINCT FROM other.subset
    AND one.copy_for IS NOT DISTINCT FROM other.copy_for;

-- Says whether `by` or `where` tells the tokens of a document apart. If not, a query may sum them
-- over blocks of 512 before it slices them, which is quicker. Pass the rows' `has_words`.
CREATE MACRO splits_tokens(has_words, "by" := NULL, "where" := NULL) AS
    _mentions("where", $TOKEN_COLUMNS) OR coalesce(list_count(_classes_in("by")) > 0, false)
    OR (has_words AND ("by" IS NOT NULL OR "where" IS NOT NULL));
