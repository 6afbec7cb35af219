-- Question: How often does the model prefer the good sentence to the bad one?
-- Grain: run of the good sentences, and run of the bad ones
-- Reading: accuracy is the share of pairs in which the good sentence has the higher
--   log-probability. A tie counts half, so chance is 0.5, and two identical sentences always tie.
--   margin is the good sentence's mean lead, in nats. Total log-probabilities favour the shorter
--   sentence, so set per_token if the lengths differ. A pair counts only if both sentences were
--   scored in full, and two runs are compared only if their records match.
-- Formula: margin is the mean of Σ ln g over the good sentence minus Σ ln g over the bad one. The
--   parameter where keeps a pair if any token of its good sentence meets the condition.
-- Needs: both runs from ingest --good-field and --bad-field (runs with minimal_pairs)
-- Parameter per_token = false: Compare the sentences' mean log-probabilities per token, in place of
--   their totals.
-- Imported: yes
-- Output columns: run, versus, pairs, accuracy ± se, margin ±, warning, subset
-- Table: run, versus, subset, pairs, accuracy, ci_low, ci_high, margin
-- Chart: y=accuracy y_label="share of pairs with the good sentence likelier" null=0.5
-- Section: 9.5 Minimal pairs
WITH links AS (
    SELECT good.run AS good_run, bad.run AS bad_run, good.model_id = bad.model_id AS is_one_model,
        good.corpus_options ->> 'text_field' AS good_field,
        bad.corpus_options ->> 'text_field' AS bad_field,
        coalesce(good.max_tokens, bad.max_tokens) IS NULL AND good.status = 'complete'
            AND bad.status = 'complete' AND good.documents <> bad.documents AS is_uneven,
        bad.run IN (SELECT run FROM chosen_runs()) AS is_chosen
    FROM chosen_runs() good JOIN main.runs bad ON list_contains(bad.good_runs, good.run)
    QUALIFY is_chosen
        OR (good.run = $baseline AND NOT bool_or(is_chosen) OVER (PARTITION BY good.run))
),
sides AS (SELECT DISTINCT unnest([good_run, bad_run]) AS run FROM links),
texts AS ( -- a baseline's bad side is read although it was not chosen
    FROM stored('documents', runs := if($baseline IS NULL, $runs, NULL)) SEMI JOIN sides USING (run)
),
-- Each side keeps the other's sentence among its fields, unless they come from two files.
records AS (
    SELECT good_run, bad_run, doc,
        g.text = '' OR b.text = '' OR (g.all_rows = 0) <> (b.all_rows = 0) AS is_empty,
        is_one_model AND g.text = b.text AND g.reading_id = b.reading_id AS is_same,
        is_uneven OR (good_field <> bad_field AND (
            NOT ends_with(g.text, field(b.meta, good_field))
            OR NOT ends_with(b.text, field(g.meta, bad_field))
        )) AS differs
    FROM links JOIN texts g ON g.run = good_run
    JOIN (SELECT * FROM texts) b USING (doc) WHERE b.run = bad_run
),
checked AS (
    SELECT good_run, bad_run, count_if(is_empty) AS empty, bool_or(differs) IS TRUE AS is_apart,
        CASE WHEN is_apart THEN format(
            '{} and {} do not have the same records, so their sentences cannot be paired. '
            || 'Ingest one file with --good-field and --bad-field.', good_run, bad_run
        ) END AS refusal
    FROM records GROUP BY good_run, bad_run
),
usable AS (
    SELECT *, string_agg(refusal, ' ' ORDER BY bad_run) OVER () AS refusals FROM checked
    QUALIFY if(bool_and(is_apart) OVER (), error(refusal), NOT is_apart)
),
sentences AS (
    SELECT run, doc, sum(gold_logprob) / if($per_token, count(*), 1) AS score
    FROM stored('tokens', runs := if($baseline IS NULL, $runs, NULL)) JOIN texts USING (run, doc)
    WHERE NOT is_cut GROUP BY run, doc
),
kept AS ( -- sliced keeps a pair if the token at its pos meets the condition
    SELECT run AS good_run, doc, min(pos) AS pos
    FROM picked('tokens') SEMI JOIN sides USING (run) GROUP BY run, doc
),
compared AS (
    SELECT good_run AS run, bad_run AS partner_run, r.doc, pos, 0 AS block_pos,
        -- The scores of one sentence in two batches can differ by rounding.
        if(is_same, 0, good.score - bad.score) AS lead,
        CASE WHEN is_same OR good.score = bad.score THEN 0.5
            WHEN good.score > bad.score THEN 1 ELSE 0 END AS won
    FROM records r JOIN usable USING (good_run, bad_run) LEFT JOIN kept USING (good_run, doc)
    JOIN sentences good ON good.run = good_run AND good.doc = r.doc
    JOIN sentences bad ON bad.run = bad_run AND bad.doc = r.doc
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(won) AS won, sum(lead) AS lead
    FROM sliced('compared', tests_model := false, of_documents := true) GROUP BY ALL
)
SELECT stratum, bad_run AS versus, sum(n)::BIGINT AS pairs, share(won, n) AS accuracy,
    estimate(lead, n) AS margin, concat_ws(' ', refusals, CASE WHEN empty > 0 THEN
        format('Pairs of {} that are left out for an empty side: {}.', stratum.run, empty)
    END) AS warning
FROM clusters JOIN usable ON good_run = stratum.run AND bad_run = stratum.partner
GROUP BY stratum, bad_run, empty, refusals ORDER BY stratum
