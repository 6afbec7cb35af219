-- Question: At which positions was the model most sure of a wrong guess?
-- Grain: run and error
-- Reading: preceding is the text before the position. predicted is the model's top token, and
--   top1_mass is its probability. token is the token that really came, and gold_prob is the
--   probability that the model gave it. These are single cases, so they have no intervals.
-- Formula: The positions are those with the largest max p − g.
-- Parameter top = 20: How many positions to list for each run.
-- Check top: a whole number from 1 to 100000
-- Output columns: run, doc, pos, preceding, predicted, token, top1_mass, gold_prob, gold_rank
-- Table: run, doc, pos, preceding, predicted, token, top1_mass, gold_prob
-- Section: 25.3 Cases to look at
WITH worst AS (
    SELECT run, unnest(max_by(
        struct_pack(
            doc, pos, byte_start, predicted := top1_token, token, top1_mass, gold_prob, gold_rank
        ),
        top1_mass - gold_prob + 1e-11 * priority(doc, pos), $top::BIGINT
    ), recursive := true)
    FROM picked('tokens') WHERE gold_rank > 1 GROUP BY run
)
SELECT worst.*, excerpt(text, byte_start - 40, byte_start) AS preceding
FROM worst LEFT JOIN stored('documents') USING (run, doc)
ORDER BY run, top1_mass - gold_prob DESC, doc, pos
