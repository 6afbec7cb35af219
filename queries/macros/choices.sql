-- Title: Choices

-- Gives the documents that are choices, each with its `logprob` and its `token_ids`. It leaves out
-- a record unless all its choices are wholly scored, and `left_out` counts a run's such records.
-- `pos` is that of a token which meets `where`, so that `sliced` can pick the choice, or NULL.
CREATE MACRO scored_choices(runs := NULL, "where" := NULL) AS TABLE
WITH _sums AS (
    SELECT run, doc, sum(gold_logprob) AS logprob, list(token_id ORDER BY pos) AS token_ids,
        min(pos) AS first_pos, min(context) AS first_context
    FROM stored('tokens') WHERE has_choices GROUP BY run, doc
),
_picked AS (SELECT run, doc, min(pos) AS pos FROM picked('tokens') WHERE has_choices GROUP BY ALL),
_all AS (
    -- Without a prompt or a start token, nothing predicts a choice's first token.
    SELECT *, count_if(NOT is_cut AND coalesce(first_pos, 0) = 0)
        OVER (PARTITION BY run, prompt_id) = choices AS is_whole
    FROM stored('documents') LEFT JOIN _sums USING (run, doc) LEFT JOIN _picked USING (run, doc)
    WHERE has_choices
)
SELECT run, doc, pos, 0 AS block_pos, prompt_id, choice, choices, choice_text, is_right, meta,
    tokens, token_ids, first_context, source IS NOT NULL AS is_reply,
    coalesce(logprob, '-inf') AS logprob,
    count(DISTINCT prompt_id) FILTER (NOT is_whole) OVER (PARTITION BY run) AS left_out
FROM _all QUALIFY is_whole;

-- Gives each choice of the records that have a right answer, with its `probability` among the
-- record's choices. `wins` is 1 for the likeliest choice and 0 for the others, and `wins_norm` is
-- the same for the log-probability per character. Choices that tie share that 1. A choice that
-- repeats the text of an earlier one never wins, as in lm-eval.
CREATE MACRO ranked_choices(runs := NULL, "where" := NULL) AS TABLE
WITH _scored AS (
    SELECT *, choice = min(choice) OVER (PARTITION BY run, prompt_id, choice_text) AS is_new,
        if(choice_text = '', '-inf', logprob / length(choice_text)) AS per_character
    FROM scored_choices()
),
_compared AS (
    SELECT *, if(logprob = max(logprob) OVER _w, 1, exp(logprob - max(logprob) OVER _w)) AS odds,
        is_new AND logprob = max(logprob) FILTER (is_new) OVER _w AS leads,
        is_new AND per_character = max(per_character) FILTER (is_new) OVER _w AS leads_norm
    FROM _scored WINDOW _w AS (PARTITION BY run, prompt_id)
)
SELECT * EXCLUDE (is_new, odds, leads, leads_norm), odds / sum(odds) OVER _w AS probability,
    leads::INTEGER / count_if(leads) OVER _w AS wins,
    leads_norm::INTEGER / count_if(leads_norm) OVER _w AS wins_norm
FROM _compared WINDOW _w AS (PARTITION BY run, prompt_id);

-- Gives the valid answers of each record: its different choices, or the right ones if it marks
-- any. It leaves out a run in which one answer begins another, with the reason in `remark`.
CREATE MACRO valid_sets(runs := NULL, "where" := NULL) AS TABLE
WITH _different AS (
    SELECT *, min(doc) OVER (PARTITION BY run, prompt_id, token_ids) = doc AS is_new
    FROM scored_choices() WHERE is_right IS NOT false AND tokens > 0
),
-- In the order of texts, an answer that begins any other begins the next one.
_sorted AS (
    SELECT run, prompt_id, choice_text, lead(choice_text) OVER _w AS longer,
        starts_with(lead(text) OVER _w, text) AS is_prefix
    FROM _different JOIN (SELECT run, doc, text FROM stored('documents')) USING (run, doc)
    WHERE is_new WINDOW _w AS (PARTITION BY run, prompt_id ORDER BY text)
),
_checked AS (
    SELECT run, arg_min(format(
        'In {}, the answer {} begins the answer {}, so a sample could be both. '
        || 'Ingest again with --choice-end, such as a line break.',
        run, to_json(choice_text), to_json(longer)
    ), (prompt_id, choice_text)) FILTER (is_prefix) AS refusal
    FROM _sorted GROUP BY run
),
_usable AS (
    SELECT run, string_agg(refusal, ' ' ORDER BY run) OVER () AS refusals FROM _checked
    QUALIFY if(bool_and(refusal IS NOT NULL) OVER (), error(refusal), refusal IS NULL)
)
SELECT d.*, nullif(concat_ws(' ', refusals,
    CASE WHEN (corpus_options ->> 'choice_end') IS NULL AND NOT is_reply THEN run
        || ' has no --choice-end, so a sample counts as valid if it merely begins with an answer.'
    END,
    CASE WHEN left_out > 0 THEN
        format('Records of {} that are left out as not wholly scored: {}.', run, left_out)
    END
), '') AS remark
FROM _different d JOIN _usable USING (run) JOIN main.runs USING (run);

-- Gives the tokens of the valid answers as a tree. A `node` is a position: a record, and the tokens
-- that came before. There is a row for each token that is valid there, with its columns of `tokens`
-- and its spectrum. `answers` lists the documents that take this step, and `reach` is the chance
-- that pure sampling comes to the node. `source` names a table from `valid_sets`.
CREATE MACRO answer_tree(source, runs := NULL) AS TABLE
WITH _steps AS (
    SELECT run, prompt_id, doc, t.pos, t.token_id, token,
        hash(run, prompt_id, first_context, token_ids[:t.pos]) AS node,
        exp(coalesce(sum(gold_logprob) OVER _before, 0)) AS reach,
        coalesce(string_agg(token, '') OVER _before, '') AS after
    FROM query_table(source) JOIN stored('tokens') t USING (run, doc) WHERE is_new AND has_choices
    WINDOW _before AS (
        PARTITION BY run, doc ORDER BY t.pos ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
),
_edges AS (
    SELECT run, prompt_id, node, min(doc) AS doc, min(pos) AS pos, list(doc) AS answers,
        arg_min(reach, doc) AS reach, arg_min(after, doc) AS after
    FROM _steps GROUP BY run, prompt_id, node, token_id
)
SELECT e.*, t.* EXCLUDE (run, doc, pos), s.logprobs, s.counts, s.top_ids, $BIN_WIDTH AS bin
FROM _edges e JOIN (FROM stored('tokens') WHERE has_choices) t USING (run, doc, pos)
LEFT JOIN (FROM stored('spectra') WHERE has_choices) s USING (run, doc, pos);
