-- Question: What log-probability does each choice of each question get?
-- Grain: run and choice
-- Reading: logprob is the sum over the choice's tokens, which is lm-eval's log-likelihood.
--   per_character divides that by the choice's length. probability is the choice's share of the
--   probability of all the record's choices. is_chosen marks the likeliest, and is_right the right
--   answers. The choices of one record have the same prompt_id. where keeps a choice if any of its
--   tokens meets it.
-- Formula: logprob is Σ ln g over the choice, and probability is its softmax within the record.
-- Needs: a run from ingest --choices-field (runs with choices)
-- Output columns: run, doc, prompt_id, choice, choice_text, tokens, logprob, per_character,
--   probability, is_chosen, is_right, meta
-- Table: run, prompt_id, choice, choice_text, logprob, probability, is_chosen, is_right
SELECT *, wins > 0 AS is_chosen FROM ranked_choices() WHERE pos IS NOT NULL OR $where IS NULL
ORDER BY run, doc
