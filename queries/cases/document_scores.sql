-- Question: Which documents look odd, memorised or machine-written?
-- Grain: run and document
-- Reading: A high loss marks text that the model finds strange, and a very low loss marks
--   boilerplate. min_k is the score Min-K%++, which tends to be higher for text that the model was
--   trained on. fast_detect_gpt tends to be higher for sampled text than for human text.
--   log_rank_ratio is another score for machine-written text. In JSON Lines output, each line also
--   holds the original record. These are single cases, so they have no intervals.
-- Formula: A token's z is (ln g + H) / √varentropy, which compares its log-probability with what
--   the model expects. min_k is the mean of the lowest share k of a document's z. fast_detect_gpt
--   is Σ (ln g + H) / √Σ varentropy. log_rank_ratio is the sum of the surprisals divided by the sum
--   of the log ranks.
-- Parameter k = 0.2: The share of a document's tokens that min_k averages.
-- Check k: above 0 and at most 1
-- Imported: yes
-- Output columns: run, doc, tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt,
--   log_rank_ratio, opening, meta
-- Sortable by: doc, tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt, log_rank_ratio
-- Positional order: runs, sort, limit, k, where
-- Table: run, doc, tokens, loss, min_k, fast_detect_gpt, log_rank_ratio, opening
-- Chart: y=fast_detect_gpt y_label="Fast-DetectGPT" x=loss x_label="the document's loss (nats)"
--   style=scatter
-- Section: 25.4 Cases to look at
WITH sums AS (
    SELECT run, doc, count(*) AS tokens, -avg(gold_logprob) AS loss,
        -sum(gold_logprob) / ln(2) / nullif(sum(byte_end - byte_start), 0) AS bits_per_byte,
        sum(gold_logprob + entropy) / sqrt(nullif(sum(varentropy), 0)) AS fast_detect_gpt,
        -sum(gold_logprob) / nullif(sum(ln(gold_rank)), 0) AS log_rank_ratio,
        list(((gold_logprob + entropy) / sqrt(nullif(varentropy, 0)))::FLOAT) AS z
    FROM picked('tokens') WHERE gold_logprob IS NOT NULL GROUP BY run, doc
),
scores AS (
    SELECT * EXCLUDE (z), exp(loss) AS perplexity,
        list_avg(list_sort(z)[:greatest(1, floor($k * list_count(z) + 1e-9)::BIGINT)]) AS min_k
    FROM sums
)
FROM scores JOIN openings() USING (run, doc) ORDER BY run, doc
