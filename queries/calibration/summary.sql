-- Question: How well does each model predict its corpus?
-- Grain: run
-- Reading: loss is the mean surprisal of the real tokens, in nats, and a lower loss is better.
--   perplexity and bits_per_byte are the loss on other scales. Of the three, only bits_per_byte can
--   be compared between models with different tokenizers. accuracy is how often the model's top
--   token is the real one. entropy is the model's own mean uncertainty.
-- Formula: loss is the mean of −ln g, and perplexity is exp(loss). bits_per_byte is Σ −log₂ g
--   divided by the bytes that the scored tokens span. impossible_tokens counts the gold tokens with
--   a probability of exactly 0, which make the loss infinite.
-- Imported: yes
-- Output columns: run, subset, tokens, documents, loss ± se, perplexity ±, bits_per_byte ±,
--   accuracy ±, entropy ±, in_blocks, warning, impossible_tokens
-- Table: run, subset, tokens, loss, ci_low, ci_high, perplexity, bits_per_byte, accuracy, entropy
-- Chart: y=bits_per_byte
-- Chart: y=accuracy y_label="top-token accuracy"
-- Section: 1.1 The test
WITH texts AS (
    SELECT stratum, cluster_id, doc, count(*) AS n, -sum(gold_logprob) AS nats,
        sum(byte_end - byte_start) AS bytes, count_if(isinf(gold_logprob)) AS zeros,
        count_if(token_id = top1_id) AS hits, count(top1_id) AS guesses,
        sum(entropy) AS entropy, count(entropy) AS entropies
    FROM sliced('tokens', tests_model := false) WHERE gold_logprob IS NOT NULL GROUP BY ALL
),
clusters AS (
    SELECT stratum, cluster_id, sum(COLUMNS(* EXCLUDE (stratum, cluster_id, doc)))
    FROM texts GROUP BY stratum, cluster_id
),
sizes AS (SELECT stratum, count(DISTINCT doc) AS documents FROM texts GROUP BY stratum)
SELECT stratum, sum(n)::BIGINT AS tokens, documents, sum(zeros)::BIGINT AS impossible_tokens,
    estimate(nats, n, low := 0) AS loss, struct_update(loss, link := 'exp') AS perplexity,
    estimate(nats / ln(2), bytes, low := 0) AS bits_per_byte, share(hits, guesses) AS accuracy,
    estimate(entropy, entropies, low := 0) AS entropy
FROM clusters JOIN sizes USING (stratum) GROUP BY stratum, documents ORDER BY stratum
