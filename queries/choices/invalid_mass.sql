-- Question: Do invalid tokens lie under all the valid ones, or in among them?
-- Grain: run
-- Reading: Each record lists all the valid answers to its prompt, and invalid is the chance that a
--   pure sample is none of them. If a model only spreads too much mass over its tail, every invalid
--   token ranks under every valid one, and a cut at the right place removes them all. among_valid
--   is the share of the invalid mass that outranks a valid token instead. under_invalid is the
--   share of the answers that have an invalid token above one of theirs, so that no cut can
--   separate them. safe_mass is the share of the valid mass that the other answers hold. in_tail is
--   the share of the invalid mass that tokens under tail hold. head_error and tail_error are the
--   invalid shares of the mass on each side of tail.
-- Formula: Each position of each valid answer counts with the chance that a pure sample reaches it.
-- Needs: a run from ingest --choices-field whose choices are all the valid answers (runs with
--   choices, spectra)
-- Parameter tail = 1e-3: The probability under which a token is in the tail.
-- Check tail: above 0 and under 1
-- Output columns: run, prompts, invalid ± se, among_valid ±, under_invalid ±, safe_mass ±,
--   in_tail ±, head_error ±, tail_error ±, warning, subset
-- Table: run, subset, prompts, invalid, ci_low, ci_high, among_valid, under_invalid, safe_mass,
--   in_tail, head_error, tail_error
-- Chart: y=invalid y_label="chance of an invalid answer"
-- Chart: y=under_invalid y_label="share of valid answers\nunder an invalid token" null=0
-- Section: 7.6 Valid answers
WITH answers AS MATERIALIZED (FROM valid_sets()),
tree AS MATERIALIZED (
    SELECT *, gold_rank > rank() OVER (PARTITION BY node ORDER BY gold_rank) AS is_outranked
    FROM answer_tree('answers')
    QUALIFY bool_and(logprobs IS NOT NULL) OVER (PARTITION BY run, prompt_id)
),
nodes AS (
    SELECT run, prompt_id, any_value(reach) AS reach, greatest(1 - sum(gold_prob), 0) AS invalid,
        -- The mass down to the last valid token, less the valid tokens' own.
        if(bool_or(is_outranked), max(gold_mass_above + gold_prob) - sum(gold_prob), 0)
            .greatest(0).least(invalid) AS among,
        coalesce(sum(gold_prob) FILTER (gold_prob < $tail), 0) AS valid_in_tail,
        any_value({logprobs: logprobs, counts: counts, bin: bin}) AS spectrum
    FROM tree GROUP BY run, prompt_id, node
),
split AS (
    SELECT *, (mass_under(spectrum, ln($tail)) - valid_in_tail).greatest(0).least(invalid) AS deep
    FROM nodes
),
masses AS (
    SELECT run, prompt_id, sum(reach * invalid) AS invalid, sum(reach * among) AS among,
        sum(reach * deep) AS deep, sum(reach * (deep + valid_in_tail)) AS tail, sum(reach) AS steps
    FROM split GROUP BY run, prompt_id
),
paths AS (
    SELECT run, doc, bool_or(is_outranked) AS is_outranked
    FROM (SELECT run, unnest(answers) AS doc, is_outranked FROM tree) GROUP BY run, doc
),
orders AS (
    SELECT run, prompt_id, avg(is_outranked::INTEGER) AS outranked,
        sum(if(is_outranked, 0, exp(logprob))) / nullif(sum(exp(logprob)), 0) AS safe
    FROM paths JOIN answers USING (run, doc) GROUP BY run, prompt_id
),
records AS (
    SELECT stratum, stratum.run, prompt_id, remark, min(cluster_id) AS cluster_id
    FROM sliced('answers', tests_model := false, of_documents := true) GROUP BY ALL
),
clusters AS (
    SELECT stratum, remark, cluster_id, count(*) AS n,
        sum(COLUMNS(['invalid', 'among', 'deep', 'tail', 'steps', 'outranked', 'safe']))
    FROM records JOIN masses USING (run, prompt_id) JOIN orders USING (run, prompt_id)
    GROUP BY stratum, remark, cluster_id
),
-- Under a millionth, the invalid mass is only rounding, and has no shares.
rounded AS (SELECT *, if(invalid > 1e-6 * n, invalid, 0) AS wrong FROM clusters)
SELECT stratum, sum(n)::BIGINT AS prompts, share(wrong, n) AS invalid,
    share(least(among, wrong), wrong) AS among_valid, share(outranked, n) AS under_invalid,
    share(safe, n) AS safe_mass, share(least(deep, wrong), wrong) AS in_tail,
    share(greatest(wrong - deep, 0), steps - tail) AS head_error,
    share(least(deep, wrong), tail) AS tail_error, remark AS warning
FROM rounded GROUP BY stratum, remark ORDER BY stratum
