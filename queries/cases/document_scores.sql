-- Question: Which documents look odd, memorised or machine-written?
-- Grain: run and document
-- Reading: A high loss marks text that the model finds strange, and a very low loss marks
--   boilerplate. min_k is the score Min-K%++, which tends to be higher for text that the model was
--   trained on. fast_detect_gpt tends to be higher for sampled text than for human text.
--   log_rank_ratio is another score for machine-written text. The analysis separation tests such
--   scores against known labels. In JSON Lines output, each line also holds the original record.
--   These are single cases, so they have no intervals.
-- Formula: logprob, log_rank and entropy are the means of ln g, of ln rank and of H. zlib is
--   logprob divided by the bytes of the compressed text, and is given only for a whole plain text.
--   min_k_prob is Min-K%, the mean of the lowest share k of ln g. min_k is the same for
--   z = (ln g + H) / √varentropy. fast_detect_gpt is Σ (ln g + H) / √Σ varentropy. log_rank_ratio
--   is the sum of the surprisals divided by the sum of the log ranks. length counts the tokens.
--   reference is logprob minus the reference run's, without any separator that only one of them
--   has. perplexity_ratio is exp(−reference). binoculars is the loss divided by the mean of
--   −Σ q ln p, for the run's p and the reference's q, so it needs the two to be a pair.
-- Parameter k = 0.2: The share of a document's tokens that min_k and min_k_prob average.
-- Check k: above 0 and at most 1
-- Parameter reference = NULL: A second run on the same texts, by another model or after another
--   prompt. By default it is the run's oracle, if the run has exactly one.
-- Imported: yes
-- Output columns: run, doc, tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt,
--   log_rank_ratio, opening, meta, logprob, zlib, log_rank, entropy, min_k_prob, length, reference,
--   perplexity_ratio, binoculars
-- Sortable by: doc, tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt,
--   log_rank_ratio, logprob, zlib, log_rank, entropy, min_k_prob, length, reference,
--   perplexity_ratio, binoculars
-- Positional order: runs, sort, limit, k, where
-- Table: run, doc, tokens, loss, min_k, fast_detect_gpt, log_rank_ratio, opening
-- Chart: y=fast_detect_gpt y_label="Fast-DetectGPT" x=loss x_label="the document's loss (nats)"
--   style=scatter
-- Section: 25.4 Cases to look at
WITH sums AS (
    SELECT run, doc, min(pos) AS pos, count(*) AS tokens, avg(gold_logprob) AS logprob,
        avg(ln(gold_rank)) AS log_rank, avg(t.entropy) AS entropy, count(turn) > 0 AS in_turns,
        -sum(gold_logprob) / ln(2) / nullif(sum(byte_end - byte_start), 0) AS bits_per_byte,
        sum(gold_logprob + t.entropy) / sqrt(nullif(sum(varentropy), 0)) AS fast_detect_gpt,
        list(gold_logprob::FLOAT) AS g,
        list(((gold_logprob + t.entropy) / sqrt(nullif(varentropy, 0)))::FLOAT) AS z
    FROM picked('tokens') t WHERE gold_logprob IS NOT NULL GROUP BY run, doc
),
-- Sorting is slow, so only the values up to the quantile k are sorted.
quantiles AS (
    SELECT *, list_aggregate(g, 'quantile_disc', least(abs($k::DOUBLE), 1)) AS g_k,
        list_aggregate(z, 'quantile_disc', least(abs($k::DOUBLE), 1)) AS z_k
    FROM sums
),
scores AS (
    SELECT * EXCLUDE (g, z), -logprob AS loss, exp(loss) AS perplexity, tokens AS length,
        loss / nullif(log_rank, 0) AS log_rank_ratio,
        greatest(1, floor($k * tokens + 1e-9)::BIGINT) AS g_count,
        greatest(1, floor($k * list_count(z) + 1e-9)::BIGINT) AS z_count,
        list_avg(list_sort([x FOR x IN g IF x <= g_k])[:g_count]) AS min_k_prob,
        list_avg(list_sort([x FOR x IN z IF x <= z_k])[:z_count]) AS min_k
    FROM quantiles
),
with_oracle AS (
    SELECT run, doc, avg(gold_logprob - oracle_gold_logprob) AS reference,
        -sum(gold_logprob) / nullif(sum(oracle_entropy + kl), 0) AS binoculars
    FROM picked('pairs') WHERE run IN (
        SELECT run FROM stored('pairs') GROUP BY run HAVING min(oracle_run) = max(oracle_run)
    )
    GROUP BY run, doc
),
-- The rest serves a reference that was named. It need not be among the chosen runs.
matches AS (
    SELECT run_a AS run, * FROM shared_documents(runs := NULL)
    WHERE run_b = $reference::VARCHAR AND run_a IN (SELECT run FROM chosen_runs())
),
theirs AS NOT MATERIALIZED (FROM stored('tokens', runs := $reference::VARCHAR)),
cut AS (SELECT run, doc FROM stored('documents', runs := NULL) WHERE is_cut),
own_means AS (
    SELECT run, doc, avg(gold_logprob) AS mean, count(*) AS n,
        splits_tokens(any_value(has_words), "by" := NULL)
            OR (run, doc) IN (SELECT (run, doc) FROM cut)
            OR ($reference::VARCHAR, doc) IN (SELECT (run, doc) FROM cut) AS is_partial
    FROM picked('tokens') JOIN matches USING (run, doc)
    WHERE byte_end > lead_a OR coalesce(lead_a, 0) = 0 GROUP BY run, doc
),
-- Where only some of a document's tokens count, the reference's are taken at the same places.
their_tokens AS (
    SELECT m.run, doc, gold_logprob
    FROM matches m JOIN own_means USING (run, doc) JOIN theirs USING (doc)
    WHERE NOT is_partial AND (byte_end > lead_b OR coalesce(lead_b, 0) = 0)
    UNION ALL
    SELECT a.run, a.doc, b.gold_logprob
    FROM picked('tokens') a JOIN matches USING (run, doc) JOIN own_means USING (run, doc)
    JOIN theirs b ON b.doc = a.doc AND b.pos = a.pos + shift AND b.token_id = a.token_id
    WHERE is_partial AND is_alike
),
differences AS (
    SELECT run, doc, mean - avg(gold_logprob) AS reference
    FROM their_tokens JOIN own_means USING (run, doc) GROUP BY run, doc, mean, n, is_partial
    HAVING NOT is_partial OR count(*) = n
),
either_way AS NOT MATERIALIZED (
    SELECT run, doc, pos, gold_logprob, oracle_entropy + kl AS cross_entropy
    FROM stored('pairs') WHERE oracle_run = $reference::VARCHAR
    UNION ALL
    SELECT oracle_run, doc, pos, oracle_gold_logprob, entropy + kl_reverse
    FROM stored('pairs', runs := $reference::VARCHAR)
),
ratios AS (
    SELECT run, doc, -sum(gold_logprob) / nullif(sum(cross_entropy), 0) AS binoculars
    FROM picked('either_way') GROUP BY run, doc
),
with_named AS (
    FROM differences LEFT JOIN ratios USING (run, doc)
    UNION ALL BY NAME
    SELECT error(format(
        'No chosen run has the same documents as {}, so that cannot be the reference.',
        $reference::VARCHAR
    ))::VARCHAR AS run
    WHERE NOT EXISTS (FROM matches)
)
SELECT scores.*, opening, meta, nullif(reference, 'nan'::DOUBLE) AS reference,
    exp(-nullif(reference, 'nan'::DOUBLE)) AS perplexity_ratio,
    nullif(binoculars, 'nan'::DOUBLE) AS binoculars,
    CASE WHEN NOT (is_cut OR in_turns OR splits_tokens(has_words, "by" := NULL))
        THEN logprob / zlib_bytes END AS zlib
FROM scores JOIN openings() USING (run, doc)
JOIN (SELECT run, doc, is_cut, has_words, zlib_bytes FROM stored('documents')) USING (run, doc)
LEFT JOIN query_table(if($reference IS NULL, 'with_oracle', 'with_named')) USING (run, doc)
ORDER BY run, doc
