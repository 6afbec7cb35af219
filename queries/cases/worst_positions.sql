-- Question: At which single tokens do two runs differ most?
-- Grain: pair of runs and position
-- Reading: preceding is the text before the position, and token is the token that came. top_a and
--   top_b are the two runs' top guesses. diff is run_b's log-probability for the token minus
--   run_a's. If one run is the other's oracle, the list has the positions with the largest kl, the
--   divergence from the oracle to the model. Otherwise it has those with the largest diff, and kl
--   is empty. Two runs that share an oracle are compared with each other only if you leave the
--   oracle out of the chosen runs. These are single cases, so they have no intervals.
-- Formula: kl is Σ q ln(q/p), and diff is ln g for run_b minus ln g for run_a. If run_a was
--   imported with a temperature, run_b is brought to the same temperature, for which it needs
--   spectra.
-- Needs: two runs on the same tokens, after any prompts (runs with twins)
-- Parameter top = 20: How many positions to list for each two runs.
-- Check top: a whole number from 1 to 100000
-- Imported: yes
-- Output columns: run_a, run_b, doc, pos, preceding, token, top_a, top_b, top_prob_a, top_prob_b,
--   gold_logprob_a, gold_logprob_b, diff, kl
-- Table: run_a, run_b, doc, pos, preceding, token, top_a, top_b, kl, diff
-- Section: 25.1 Cases to look at
WITH shared AS (FROM shared_documents() WHERE drew_first AND is_alike),
links AS (SELECT DISTINCT run_a, run_b FROM shared),
oracles AS (
    SELECT DISTINCT run AS model, oracle_run FROM stored('pairs')
    WHERE oracle_run IN (SELECT run FROM chosen_runs())
),
-- Of a pair in both directions, the one with run_a as the model.
paired AS (
    FROM oracles JOIN links ON list_sort([run_a, run_b]) = list_sort([model, oracle_run])
    QUALIFY row_number() OVER (PARTITION BY run_a, run_b ORDER BY model <> run_a) = 1
),
divergences AS NOT MATERIALIZED (
    SELECT run_a AS run, run_b, doc, pos, kl
    FROM stored('pairs') p JOIN paired ON p.run = model AND p.oracle_run = paired.oracle_run
),
-- In a sweep, two models with the same oracle are compared with that, unless they alone are chosen.
siblings AS (
    SELECT a.model AS run_a, b.model AS run_b FROM oracles a JOIN oracles b USING (oracle_run)
),
unpaired AS (
    SELECT run_a, run_b, a.stored_temperature AS temperature,
        a.stored_temperature <> b.stored_temperature AS from_spectra
    FROM links ANTI JOIN paired USING (run_a, run_b) ANTI JOIN siblings USING (run_a, run_b)
    JOIN main.runs a ON a.run = run_a JOIN main.runs b ON b.run = run_b
),
sides AS NOT MATERIALIZED (
    SELECT * REPLACE (value_b::FLOAT AS value_b) FROM paired_logprobs('shared', 'unpaired')
),
sizes AS (
    SELECT run AS run_a, run_b, doc, pos, pos AS pos_b, kl, kl AS size, NULL::FLOAT AS value_b
    FROM picked('divergences')
    UNION ALL
    SELECT run, partner_run, doc, pos, pos_b, NULL, abs(value_b - value_a), value_b
    FROM picked('sides') WHERE NOT isnan(value_b - value_a)
),
worst AS MATERIALIZED (
    SELECT run_a, run_b, unnest(max_by(
        struct_pack(doc, pos, pos_b, kl, size, value_b), size + 1e-11 * priority(doc, pos),
        $top::BIGINT
    ), recursive := true)
    FROM sizes GROUP BY run_a, run_b
),
cases AS MATERIALIZED ( -- a first cut, so that DuckDB does not hash every token in the joins below
    FROM stored('tokens') WHERE list_contains((SELECT list(DISTINCT doc) FROM worst), doc)
)
SELECT run_a, run_b, w.doc, w.pos, a.token, kl,
    right(concat(d.prompt, excerpt(d.text, a.byte_start - 160, a.byte_start)), 40) AS preceding,
    a.top1_token AS top_a, b.top1_token AS top_b, a.top1_mass AS top_prob_a,
    b.top1_mass AS top_prob_b, a.gold_logprob AS gold_logprob_a,
    coalesce(value_b, b.gold_logprob) AS gold_logprob_b,
    nullif(gold_logprob_b - gold_logprob_a, 'nan'::DOUBLE) AS diff
FROM worst w
JOIN cases a ON a.run = run_a AND a.doc = w.doc AND a.pos = w.pos
JOIN cases b ON b.run = run_b AND b.doc = w.doc AND b.pos = w.pos_b
JOIN stored('documents') d ON d.run = run_a AND d.doc = w.doc
ORDER BY run_a, run_b, size DESC, w.doc, w.pos
