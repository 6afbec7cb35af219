-- Title: Strata and clusters

-- Gives a key for sorting labels, by which q4 comes before q16.
CREATE MACRO natural_key(label) AS
    lower(label).regexp_replace('\d+', '00000000000000000000\0', 'g')
        .regexp_replace('0*(\d{20})', '\1', 'g');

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
