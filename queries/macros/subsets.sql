-- `by` and `cluster`, written once. docs/own-analyses.md describes `sliced`, which is public.
--
-- An analysis reads rows from `sliced`, sums them for each stratum and cluster, and estimates for
-- each stratum. A stratum is the rows of one run that are in one subset. Where a run's rows belong
-- to a second run too, such as an oracle or a judge, that is the stratum's partner. A stratum also
-- carries what a reader must know about it, and sorts in the order in which results are shown.
CREATE MACRO _stratum(its_run, its_partner, its_subset, few, is_testable, its_warning, its_samples) AS {
    run: its_run, partner: its_partner::VARCHAR, place: _natural(its_subset::VARCHAR), subset: its_subset::VARCHAR,
    in_blocks: few, testable: is_testable, warning: its_warning::VARCHAR, samples: its_samples
};

-- Whether strata from two calls of `sliced` are about the same run and subset.
CREATE MACRO _same_subset(one, other) AS one.run = other.run AND one.subset IS NOT DISTINCT FROM other.subset;

-- A subset that was picked by its outcome gets no verdict.
CREATE MACRO _if_testable(its, verdict) AS CASE WHEN NOT its.testable THEN 'not testable' ELSE verdict END;
CREATE MACRO _gold_warning() AS
    'these positions are picked by the token that came, as with token_class, so even a perfect model '
    || 'differs from the text there. To test a model, pick by what came before, or use by=predicted_class.';

-- `source` is as for `sliced`, with _partner and _place.
CREATE MACRO _split(source, chosen, fields, cluster_field, condition, tests_model) AS TABLE
WITH _classed AS NOT MATERIALIZED (
    FROM query_table(source) LEFT JOIN _token_classes(chosen, _names_in(fields)) USING (run, doc, pos)
),
_units AS (SELECT DISTINCT run, _partner, doc, _classes FROM _classed),
_labelled AS (
    SELECT *, _subset_of(_classes, labels, are_fields, whole_label) AS subset,
        (if(member IS NULL, hash(prompt, 0), hash(member)) >> 1)::BIGINT AS unit
    FROM _units JOIN _labels('_units', chosen, fields, cluster_field, condition) USING (run, doc)
),
_counted AS (
    SELECT *, count(DISTINCT unit) OVER (PARTITION BY run, _partner, subset) AS units,
        NOT (tests_model AND by_outcome) AS testable
    FROM _labelled
),
_strata AS (
    SELECT run, _partner, doc, _classes, prompt, unit, units, _stratum(
        run, _partner, subset, _in_blocks(units) AND cluster_field IS NULL, testable,
        _warnings(if(testable, NULL, _gold_warning()), _warnings(lacking, CASE WHEN _in_blocks(units) THEN
            cluster_field || ' gives few clusters, so intervals are rough, and with one cluster there is none.'
        END)), samples
    ) AS stratum
    FROM _counted
)
SELECT r.* EXCLUDE (_partner, _place, _classes), s.stratum, CASE
        WHEN cluster_field IS NULL THEN _cluster(s.prompt, r.doc, r._place, s.units)
        WHEN s.units > _folded(s.units) THEN _folded(s.unit)
        ELSE s.unit
    END AS cluster_id
FROM _classed r JOIN _strata s ON r.run = s.run AND r.doc = s.doc
    AND r._partner IS NOT DISTINCT FROM s._partner AND r._classes IS NOT DISTINCT FROM s._classes;

-- The same with nothing to split or pick by, which takes half as long to plan.
CREATE MACRO _clustered(source) AS TABLE
WITH _runs AS (
    SELECT run, _partner, coalesce(samples, 1) AS _samples, count(DISTINCT doc // _samples) AS _prompts
    FROM (SELECT DISTINCT run, _partner, doc FROM query_table(source)) JOIN main.runs USING (run) GROUP BY ALL
)
SELECT r.* EXCLUDE (_partner, _place), _cluster(r.doc // _samples, r.doc, r._place, _prompts) AS cluster_id,
    _stratum(r.run, r._partner, NULL, _in_blocks(_prompts), true, NULL, _samples) AS stratum
FROM query_table(source) r JOIN _runs s ON r.run = s.run AND r._partner IS NOT DISTINCT FROM s._partner;

-- `source` names a view or a table with run, doc and pos. A table may also have _partner, and _place
-- if blocks are not to be cut by pos. Of these tables, only the ones that the last line needs are bound.
CREATE MACRO sliced(source, runs := NULL, "by" := NULL, cluster := NULL, tests_model := true, "where" := NULL) AS TABLE
WITH _of_tokens AS NOT MATERIALIZED (SELECT *, NULL AS _partner, pos AS _place FROM _picked_tokens(runs, "where")),
_of_pairs AS NOT MATERIALIZED (SELECT *, oracle_run AS _partner, pos AS _place FROM _picked('_pairs', runs, "where")),
-- With nothing to split or pick by, the views have each row's cluster already.
_whole_view AS NOT MATERIALIZED (
    SELECT t.* EXCLUDE (cluster, in_blocks, _partner, _place), t.cluster AS cluster_id,
        _stratum(run, _partner, NULL, t.in_blocks, true, NULL, samples) AS stratum
    FROM query_table('_of_' || source) t
),
_of_a_view AS NOT MATERIALIZED (SELECT t.* EXCLUDE (cluster, in_blocks) FROM query_table('_of_' || source) t),
_of_a_table AS NOT MATERIALIZED (
    SELECT COLUMNS(lambda _c: _c NOT IN ('stratum', 'subset', 'cluster_id', 'in_blocks', 'warning', '_place')),
        coalesce(_place, pos) AS _place
    FROM (FROM _picked(source, runs, "where") UNION ALL BY NAME SELECT NULL::VARCHAR AS _partner, NULL::BIGINT AS _place WHERE false)
),
_divided AS NOT MATERIALIZED (
    FROM _split(if(source IN ('tokens', 'pairs'), '_of_a_view', '_of_a_table'), runs, "by", cluster, "where", tests_model)
),
_whole_table AS NOT MATERIALIZED (FROM _clustered('_of_a_table'))
SELECT *, stratum.subset, stratum.in_blocks, stratum.warning FROM query_table(CASE
    WHEN "by" IS NOT NULL OR cluster IS NOT NULL OR "where" IS NOT NULL THEN '_divided'
    WHEN source IN ('tokens', 'pairs') THEN '_whole_view' ELSE '_whole_table'
END);

-- Rows may be summed before they are sliced, as long as no subset, condition or cluster cuts a sum.
CREATE MACRO _picks_tokens(fields, condition, of_words) AS
    _mentions(condition, _token_columns()) OR _names_a_class(_names_in(fields))
    OR (of_words AND (fields IS NOT NULL OR condition IS NOT NULL));
CREATE MACRO _piece(place, by_token) AS if(by_token, place, place >> 9);
