-- Question: Which tokens most often lead a sample away from every valid answer?
-- Grain: run, the text before the token, and the token
-- Reading: Each record lists all the valid answers to its prompt. A sample goes wrong at the first
--   token that no valid answer continues with. after is what the sample has said until then, and
--   mass is the chance that a pure sample goes wrong in this way. Only the ten likeliest tokens
--   of a position are stored by name, so a row whose token is NULL holds all the others. Look here
--   for good answers that the list lacks, and for other spellings or tokenisations of listed ones.
-- Formula: mass is the mean over records of the probability of after, times that of the token.
-- Needs: a run from ingest --choices-field whose choices are all the valid answers (runs with
--   choices, spectra)
-- Parameter limit = 20: How many rows for each run and subset.
-- Check limit: a whole number from 1 up
-- Output columns: run, after, token, token_id, mass, prompts, warning, subset
-- Table: run, subset, after, token, mass, prompts
-- Section: 7.7 Valid answers
WITH answers AS MATERIALIZED (FROM valid_sets()),
nodes AS (
    SELECT run, prompt_id, any_value(after) AS after, any_value(reach) AS reach,
        list(token_id) AS valid_ids, 1 - sum(gold_prob) AS invalid,
        any_value(top_ids) AS top_ids, any_value(logprobs) AS logprobs
    FROM answer_tree('answers') WHERE logprobs IS NOT NULL GROUP BY run, prompt_id, node
),
named AS (
    SELECT *, list_filter(
        list_transform(top_ids, lambda id, i: {token_id: id, prob: exp(logprobs[i])}),
        lambda top: NOT list_contains(valid_ids, top.token_id)
    ) AS known, invalid - coalesce(list_sum([top.prob FOR top IN known]), 0) AS rest
    FROM nodes
),
errors AS (
    SELECT run, prompt_id, after, reach,
        unnest(list_append(known, {token_id: NULL, prob: rest}), recursive := true)
    FROM named
),
records AS (
    SELECT stratum, stratum.run, prompt_id, any_value(remark) AS remark,
        count(*) OVER (PARTITION BY stratum) AS all_prompts
    FROM sliced('answers', tests_model := false, of_documents := true) GROUP BY stratum, prompt_id
)
SELECT stratum, after, token, token_id, sum(reach * prob) / all_prompts AS mass,
    count(DISTINCT prompt_id) AS prompts, remark AS warning
FROM errors JOIN records USING (run, prompt_id) LEFT JOIN main.vocabulary USING (run, token_id)
WHERE prob > 1e-6 GROUP BY stratum, after, token, token_id, all_prompts, remark
QUALIFY row_number() OVER (PARTITION BY stratum ORDER BY mass DESC, after, token_id) <= $limit
ORDER BY stratum, mass DESC, after, token_id
