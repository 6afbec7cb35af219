-- Question: Which documents look odd, memorised or machine-written?
-- Grain: run and document
-- Reading: z is a real token's log-probability less the model's mean, over the standard deviation.
--   min_k is Min-K%++, the mean of the lowest share k of a document's z; higher suggests training
--   data. fast_detect_gpt is that difference summed over the document, over its standard
--   deviation; human text tends to be lower than sampled text. log_rank_ratio is the sum of the
--   surprisals over that of the log ranks. As JSON Lines, each line is also the original record.
--   A list of cases, so it has no intervals.
-- Formula: z is (ln g + H) / √varentropy, and fast_detect_gpt is Σ (ln g + H) / √Σ varentropy.
-- Parameter sort: A column; with a minus before it, the largest come first.
-- Parameter limit: How many documents per run.
-- Parameter k: The share of tokens in min_k.
-- Imported: yes
-- Table: run, doc, tokens, loss, min_k, fast_detect_gpt, log_rank_ratio, opening
-- Chart: y=fast_detect_gpt y_label="Fast-DetectGPT" x=loss x_label="the document's loss (nats)" style=scatter
-- Section: 25.4 Cases to look at
CREATE MACRO document_scores(runs := NULL, sort := 'doc', "limit" := NULL, k := 0.2, "where" := NULL) AS TABLE
WITH sums AS (
    SELECT run, doc, count(*) AS tokens, -avg(gold_logprob) AS loss,
        -sum(gold_logprob) / ln(2) / nullif(sum(byte_end - byte_start), 0) AS bits_per_byte,
        sum(gold_logprob + entropy) / sqrt(nullif(sum(varentropy), 0)) AS fast_detect_gpt,
        -sum(gold_logprob) / nullif(sum(ln(gold_rank)), 0) AS log_rank_ratio,
        list(((gold_logprob + entropy) / sqrt(nullif(varentropy, 0)))::FLOAT) AS z
    FROM _picked_tokens(runs, "where")
    WHERE gold_logprob IS NOT NULL
        AND _require(k::DOUBLE > 0 AND k::DOUBLE <= 1, 'k must be above 0 and at most 1.')
    GROUP BY run, doc
),
scores AS (
    SELECT * EXCLUDE (z), exp(loss) AS perplexity,
        list_avg(list_sort(z)[:greatest(1, floor(k * list_count(z) + 1e-9)::BIGINT)]) AS min_k
    FROM sums
),
keyed AS (
    SELECT *, _sort_key(
        sort, ['doc', 'tokens', 'loss', 'perplexity', 'bits_per_byte', 'min_k', 'fast_detect_gpt', 'log_rank_ratio'],
        [doc, tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt, log_rank_ratio]
    ) AS key
    FROM scores
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY run ORDER BY key, doc) AS place
    FROM keyed QUALIFY _within_limit(place, "limit")
)
SELECT run, doc, ranked.tokens, loss, perplexity, bits_per_byte, min_k, fast_detect_gpt, log_rank_ratio,
    opening, meta
FROM ranked JOIN _openings_of(runs) USING (run, doc) ORDER BY run, place;
