-- Question: How well does each model predict its corpus?
-- Grain: run
-- Reading: loss is the gold tokens' mean surprisal in nats. Only bits_per_byte, which counts
--   the scored spans, compares across tokenizers. accuracy is how often the top token is gold.
-- Table: run, subset, tokens, loss, ci_low, ci_high, perplexity, bits_per_byte, accuracy, entropy
-- Chart: y=bits_per_byte
-- Chart: y=accuracy y_label="top-token accuracy"
-- Section: 1.1 The test
CREATE MACRO summary(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        count(DISTINCT doc) AS documents, any_value(doc) AS doc,
        -sum(gold_logprob) AS loss, sum(byte_end - byte_start) AS bytes,
        count_if(token_id = top1_id) AS hits, count(top1_id) AS guesses,
        sum(entropy) AS entropy, count(entropy) AS entropies
    FROM sliced('tokens', runs, "by", cluster, false) WHERE gold_logprob IS NOT NULL
    GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        (CASE WHEN in_blocks THEN count(DISTINCT doc) ELSE sum(documents) END)::BIGINT AS documents,
        _ratio(loss, n) AS nats, _ratio(loss / ln(2), bytes) AS bits,
        _ratio(hits, guesses) AS hit, _ratio(entropy, entropies) AS h
    FROM clusters GROUP BY run, subset, in_blocks, warning
)
SELECT run, subset, tokens, documents, unnest(_main(nats, 'loss')),
    unnest(_further(_exp(nats), 'perplexity')), unnest(_further(bits, 'bits_per_byte')),
    unnest(_further(hit, 'accuracy')), unnest(_further(h, 'entropy')), in_blocks, warning
FROM estimates ORDER BY run, subset;
