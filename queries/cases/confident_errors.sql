-- Question: Where was the model most sure, and wrong?
-- Grain: run and error
-- Reading: preceding is the text before the token, predicted the model's top token, and token the
--   one that came. A list of cases, so it has no intervals.
-- Formula: The positions with the largest max p − g.
-- Parameter top: How many errors per run.
-- Table: run, doc, pos, preceding, predicted, token, top1_mass, gold_prob
-- Section: 25.3 Cases to look at
CREATE MACRO confident_errors(runs := NULL, top := 20, "where" := NULL) AS TABLE
WITH worst AS (
    SELECT run, unnest(max_by(
        {doc: doc, pos: pos, byte_start: byte_start, predicted: top1_token, token: token,
            top1_mass: top1_mass, gold_prob: gold_prob, gold_rank: gold_rank},
        _tie_broken(top1_mass - gold_prob, doc, pos), top::BIGINT
    ), recursive := true)
    FROM _picked_tokens(runs, "where") WHERE gold_rank > 1 AND _require_count(top, 'top', 100000)
    GROUP BY run
)
SELECT run, doc, pos, _excerpt(text, byte_start - 40, byte_start) AS preceding,
    predicted, token, top1_mass, gold_prob, gold_rank
FROM worst LEFT JOIN (FROM _documents WHERE _selected(run, runs)) USING (run, doc)
ORDER BY run, top1_mass - gold_prob DESC, doc, pos;
