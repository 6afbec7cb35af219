-- Question: How well does each model predict its corpus?
-- Grain: run
-- Reading: loss is the gold tokens' mean surprisal in nats. Only bits_per_byte, which counts
--   the scored spans, compares across tokenizers. accuracy is how often the top token is gold.
--   impossible_tokens counts those with a probability of exactly 0, which make the loss infinite.
-- Formula: loss is the mean of −ln g, perplexity is exp(loss), and bits_per_byte is Σ −log₂ g over
--   the bytes that those tokens span.
-- Imported: yes
-- Table: run, subset, tokens, loss, ci_low, ci_high, perplexity, bits_per_byte, accuracy, entropy
-- Chart: y=bits_per_byte
-- Chart: y=accuracy y_label="top-token accuracy"
-- Section: 1.1 The test
CREATE MACRO summary(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH texts AS (
    SELECT stratum, cluster_id, doc, count(*) AS n, -sum(gold_logprob) AS loss, sum(byte_end - byte_start) AS bytes,
        count_if(token_id = top1_id) AS hits, count(top1_id) AS guesses, sum(entropy) AS entropy, count(entropy) AS entropies,
        count_if(isinf(gold_logprob)) AS zeros
    FROM sliced('tokens', runs, "by", cluster, tests_model := false, "where" := "where") WHERE gold_logprob IS NOT NULL
    GROUP BY stratum, cluster_id, doc
),
clusters AS (SELECT stratum, sum(COLUMNS(* EXCLUDE (stratum, cluster_id, doc))) FROM texts GROUP BY stratum, cluster_id),
counts AS (SELECT stratum, count(DISTINCT doc) AS documents FROM texts GROUP BY stratum),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, sum(zeros)::BIGINT AS impossible_tokens, _positive_mean(loss, n) AS nats, _exp(_positive_mean(loss, n)) AS choices,
        _positive_mean(loss / ln(2), bytes) AS bits, _share(hits, guesses) AS hit, _positive_mean(entropy, entropies) AS h
    FROM clusters GROUP BY stratum
)
SELECT stratum.run, stratum.subset, tokens, documents, nats.value AS loss, nats.se, nats.ci_low, nats.ci_high,
    choices.value AS perplexity, choices.se AS perplexity_se,
    choices.ci_low AS perplexity_ci_low, choices.ci_high AS perplexity_ci_high,
    bits.value AS bits_per_byte, bits.se AS bits_per_byte_se,
    bits.ci_low AS bits_per_byte_ci_low, bits.ci_high AS bits_per_byte_ci_high,
    hit.value AS accuracy, hit.se AS accuracy_se, hit.ci_low AS accuracy_ci_low, hit.ci_high AS accuracy_ci_high,
    h.value AS entropy, h.se AS entropy_se, h.ci_low AS entropy_ci_low, h.ci_high AS entropy_ci_high,
    stratum.in_blocks, stratum.warning, impossible_tokens
FROM estimates JOIN counts USING (stratum) ORDER BY stratum;
