-- Question: Which documents do the gap and the loss come from?
-- Grain: run and document
-- Reading: gap is the mean of g − Σp². Intervals rest on the document's blocks of 512 tokens, so
--   a short one has none. As JSON Lines, each line is also the original record.
-- Note: gap is gold − expected probability: above 0 the model is too flat, and below 0 too sure.
-- Parameter sort: A column; with a minus before it, the largest come first.
-- Parameter limit: How many rows per run.
-- Table: run, subset, doc, tokens, loss, gap, ci_low, ci_high, control_gap, opening
-- Chart: y=gap y_label="gold − expected probability" x=loss x_label="the document's loss (nats)"
--   null=0 style=scatter
CREATE MACRO by_document(runs := NULL, "by" := NULL, cluster := NULL, sort := 'doc', "limit" := NULL) AS TABLE
WITH clusters AS (
    SELECT run, subset, any_value(warning) AS warning, doc, count(*) AS n, -sum(gold_logprob) AS loss,
        sum(gold_prob - simpson) AS gold, sum(sample_prob - simpson) AS sampled
    FROM sliced('tokens', runs, "by", cluster) WHERE gold_logprob IS NOT NULL
    GROUP BY run, subset, doc, _block_cluster(doc, pos)
),
estimates AS (
    SELECT run, subset, warning, doc, sum(n)::BIGINT AS tokens,
        _ratio(gold, n) AS seen, _ratio(sampled, n) AS control, _ratio(loss, n) AS nats
    FROM clusters GROUP BY ALL
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY run ORDER BY key, doc, subset) AS place
    FROM (
        SELECT *, _sort_key(
            sort, ['doc', 'tokens', 'loss', 'gap', 'control_gap'], [doc, tokens, nats.value, seen.value, control.value]
        ) AS key
        FROM estimates
    )
    QUALIFY _within_limit(place, "limit")
),
openings AS (SELECT run, doc, left(text, 24) AS opening FROM _documents WHERE _selected(run, runs))
SELECT run, doc, tokens, unnest(_main(seen, 'gap')), unnest(_further(control, 'control_gap')),
    unnest(_further(nats, 'loss')), opening, CASE WHEN cluster IS NULL THEN warning ELSE _warnings(
        CASE WHEN _is_untestable(warning) THEN _gold_warning() END,
        'a row is about one document, so cluster does not change its interval.'
    ) END AS warning, subset
FROM ranked LEFT JOIN openings USING (run, doc) ORDER BY run, place;
