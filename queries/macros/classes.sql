-- Title: Two classes

-- Gives the scores that may tell two classes of documents apart: each one's `number`, its name in
-- `score`, and in `familiar` whether its high or its low values mark familiar text.
CREATE MACRO score_names() AS TABLE FROM (VALUES
    (1, 'logprob', 'high'), (2, 'zlib', 'high'), (3, 'log_rank', 'low'), (4, 'entropy', 'low'),
    (5, 'min_k_prob', 'high'), (6, 'min_k', 'high'), (7, 'fast_detect_gpt', 'high'),
    (8, 'reference', 'high'), (9, 'binoculars', 'low'), (10, 'length', 'high')
) scores(number, score, familiar);

-- Slices the table `source`, which comes from the analysis `document_classes`. Each document has
-- its `stratum`, a short key for that in `part`, its `cluster_id`, `positive` and `doubt`. The list
-- `familiarity` has its scores in the order of `score_names`, turned so that high is familiar.
--
-- With `of_runs`, the classes are runs. A positive run's stratum then takes in the documents of a
-- negative run by the same model, and that run is its partner.
CREATE MACRO classed(
    source, of_runs, runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL, baseline := NULL
) AS TABLE
WITH _scored AS (
    SELECT run, doc, pos, 0 AS block_pos, positive, warning AS doubt, [
        logprob, zlib, -log_rank, -entropy, min_k_prob, min_k, fast_detect_gpt, reference,
        -binoculars, length
    ] AS familiarity
    FROM query_table(source)
),
_firsts AS NOT MATERIALIZED (FROM _scored WHERE positive OR NOT of_runs),
_seconds AS NOT MATERIALIZED (FROM _scored WHERE NOT positive),
_by_label AS (
    SELECT stratum, cluster_id, positive, doubt, familiarity FROM sliced(
        '_firsts', runs := if(of_runs, NULL, runs), tests_model := false, of_documents := true
    )
),
_links AS (
    SELECT p.run, n.run AS versus, n.corpus_id FROM main.runs p JOIN main.runs n USING (model_id)
    WHERE p.run IN (SELECT run FROM _firsts) AND n.run IN (SELECT run FROM _seconds)
),
_negatives AS (
    SELECT struct_update(s.stratum, partner := l.versus) AS stratum,
        n.cluster_id, n.positive, n.doubt, n.familiarity
    FROM (SELECT DISTINCT stratum FROM _by_label) s JOIN _links l ON l.run = s.stratum.run
    JOIN sliced(
        '_seconds', runs := NULL, tests_model := false, baseline := NULL, of_documents := true
    ) n ON n.run = l.versus AND n.subset IS NOT DISTINCT FROM s.stratum.subset
    -- A difference from a baseline rests on the negatives that both models have scored.
    WHERE baseline IS NULL OR (coalesce(s.stratum.copy_for, baseline), l.corpus_id, n.doc) IN (
        SELECT (o.run, o.corpus_id, doc) FROM _links o JOIN _seconds t ON t.run = o.versus
    )
),
_by_run AS (
    SELECT p.* REPLACE (struct_update(stratum, partner := versus) AS stratum)
    FROM _by_label p JOIN _links l ON l.run = p.stratum.run
    UNION ALL FROM _negatives
)
SELECT hash(stratum) AS part, * FROM query_table(if(of_runs, '_by_run', '_by_label'));
