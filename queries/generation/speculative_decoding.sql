-- Question: How many tokens would each step of speculative decoding give?
-- Grain: pair of runs, way of decoding and length of draft
-- Reading: A small draft model proposes draft_length tokens, and the target model checks them all
--   in one step. acceptance is the chance that a proposal is accepted, averaged over the positions.
--   tokens_per_step counts the accepted tokens and the one that the target adds, so it is the
--   speed-up if drafting costs nothing. The pair should be on the target's own text: pure samples
--   for sampling, and greedy ones for greedy decoding. On any other text, the oracle is taken as
--   the target, and the figures are only a guide.
-- Formula: For sampling, acceptance is the mean of 1 − tv. A token that the target sampled was an
--   accepted proposal with the chance min(1, draft's probability / target's). For greedy decoding,
--   it was one if the two top tokens agree. Following these chances along each text gives its
--   expected number of steps, with no assumption that the positions are alike or independent.
-- Needs: a pair of a draft and a target (rows in pairs)
-- Example: tailwh generate --model gpt2 --oracle distilgpt2 --sampler pure --sampler greedy &&
--   tailwh query speculative_decoding
-- Parameter lengths = [1, 2, 3, 4, 6, 8]: The numbers of tokens in a draft.
-- Check lengths: numbers from 1 up
-- Output columns: run, oracle_run, subset, target, decoding, draft_length, tokens, acceptance ±,
--   tokens_per_step ± se, warning
-- Row keys: decoding, draft_length
-- Table: run, oracle_run, subset, decoding, draft_length, acceptance, tokens_per_step, ci_low,
--   ci_high
-- Chart: x=draft_length x_label="tokens in a draft" y=tokens_per_step y_label="tokens per step"
--   facet=decoding
WITH links AS (
    SELECT p.run, oracle_run, a.role IN ('generated', 'real') AS is_reversed,
        if(is_reversed, p.run, oracle_run) AS target,
        if(is_reversed, a.temperature, b.temperature) AS drawn_at,
        drawn_at IN (0, 1) IS TRUE AS is_own
    FROM (SELECT DISTINCT run, oracle_run FROM stored('pairs')) p
    JOIN chosen_runs() a USING (run) JOIN main.runs b ON b.run = oracle_run
    WHERE a.role <> 'real' OR is_named -- generate pairs the prompts' real continuations too
),
ways AS (
    FROM links, (VALUES ('sampling', 1), ('greedy', 0)) ways(decoding, at_temperature)
    WHERE drawn_at = at_temperature OR NOT is_own
),
texts AS (
    SELECT run, oracle_run AS partner_run, doc, min(pos) AS pos, 0 AS block_pos, target, is_own,
        decoding, count(*) AS n,
        sum(if(decoding = 'greedy', top1_agrees::DOUBLE, 1 - tv)) AS accepted, list([CASE
            WHEN decoding = 'greedy' THEN top1_agrees::DOUBLE
            WHEN NOT is_own THEN 1 - tv
            WHEN is_reversed THEN least(1, exp(oracle_gold_logprob - gold_logprob))
            ELSE least(1, exp(gold_logprob - oracle_gold_logprob))
        END] ORDER BY pos) AS chances
    FROM picked('pairs') JOIN ways USING (run, oracle_run) WHERE tv IS NOT NULL
    GROUP BY run, oracle_run, doc, target, is_own, decoding
),
lengths AS (SELECT DISTINCT unnest($lengths)::INTEGER AS draft_length),
-- Along a text, s[1] counts the steps so far. s[2 + j] is the chance that the present step has
-- accepted j proposals. A rejection or a full draft ends it, so the next token begins another.
stepped AS (
    SELECT * EXCLUDE (chances), list_reduce(
        chances,
        lambda s, a: [s[1] + s[2], 1 - a[1] * (1 - s[-1])]
            || list_transform(s[2:-2], lambda chance: chance * a[1]),
        [0, 1]::DOUBLE[] || repeat([0::DOUBLE], draft_length)
    )[1] AS steps
    FROM sliced('texts', tests_model := false, of_documents := true), lengths
),
clusters AS (
    SELECT stratum, target, is_own, decoding, draft_length, cluster_id, sum(n) AS n,
        sum(accepted) AS accepted, sum(steps) AS steps
    FROM stepped GROUP BY ALL
)
SELECT stratum, target, decoding, draft_length, sum(n)::BIGINT AS tokens,
    share(accepted, n) AS acceptance, estimate(n, steps, 1, draft_length + 1) AS tokens_per_step,
    CASE WHEN NOT is_own THEN format(
        'the text of {} is not its own pure or greedy samples, so a decoder would meet other text.',
        target
    ) END AS warning
FROM clusters GROUP BY stratum, target, is_own, decoding, draft_length
ORDER BY stratum, decoding DESC, draft_length
