-- Question: What does each truncation rule cut, at its common thresholds?
-- Grain: run, rule and threshold
-- Reading: model_cut is the share of the model's probability that the rule removes. gold_cut is the
--   share of real tokens that the rule makes impossible. kept_size is the median number of tokens
--   that it leaves, and entropy_after is their mean entropy. Those last two columns need spectra,
--   as do the rule top_h and any temperature other than 1. top_n_sigma keeps nearly everything for
--   a model that has a few extremely low logits, such as pythia-70m. To compare the rules at an
--   equal cut, use compare_samplers.
-- Formula: model_cut is the mean mass of the tokens that a rule removes. gold_cut is the share of
--   positions at which it removes the gold token. usual marks each rule's customary threshold. By
--   default, spectra are read for runs of up to ten million tokens.
-- Note: gap is model_cut − gold_cut. Above 0 the model gives the removed tokens more than the text
--   does, and below 0 less.
-- Parameter temperature = 1: The temperature to apply before the rule.
-- Check temperature: from 0.01 to 100
-- Output columns: run, rule, threshold, usual, tokens, gold_count, model_count, gold_cut,
--   model_cut, gap ± se, in_blocks, kept_size, entropy_after, exact, warning, subset
-- Row keys: rule, threshold
-- Subtracted too: gold_cut, model_cut, kept_size, entropy_after
-- Positional order: runs, by, cluster, temperature, exact, positions, where
-- Table: run, subset, rule, threshold, model_cut, gold_cut, gap, ci_low, ci_high, kept_size,
--   entropy_after
-- Chart: y=model_cut y_label="share that is cut" control=gold_cut control_label="of real tokens"
--   value_label="of the model's mass" x=threshold x_scale=even facet=rule
--   where="threshold IS NOT NULL"
-- Section: 7.1 What truncation cuts
WITH exact_rows AS NOT MATERIALIZED (
    SELECT *, flatten([
        [{rule: r.key, threshold: t} FOR t IN r.value] FOR r IN map_entries(rule_thresholds())
    ]) AS settings
    FROM spectral(
        exact := CASE
            WHEN $temperature = 1 THEN $exact
            WHEN $exact IS NOT false THEN true
            ELSE error('Another temperature needs spectra. Leave out exact=false.')
        END,
        up_to := 1e7, always_thin := true
    )
),
from_spectra AS MATERIALIZED (
    SELECT * EXCLUDE (gold_cut), true AS is_exact FROM truncation_totals('exact_rows', $temperature)
),
scores AS (
    SELECT stratum, cluster_id,
        rule_scores(
            gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy, top1_mass,
            logprob_sd, simpson
        ) AS g,
        rule_scores(
            sample_logprob, sample_rank, sample_mass_above, sample_typical_mass, entropy, top1_mass,
            logprob_sd, simpson
        ) AS s
    FROM sliced('tokens')
    WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL AND $temperature = 1
        AND NOT (has_spectra AND asks_for_spectra())
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, unnest(flatten([
        cut_counts('top_k', g, s), cut_counts('top_p', g, s), cut_counts('epsilon', g, s),
        cut_counts('eta', g, s), cut_counts('typical', g, s), cut_counts('min_p', g, s),
        cut_counts('top_n_sigma', g, s), cut_counts('top_a', g, s), cut_counts('p_less', g, s)
    ]), recursive := true)
    FROM scores GROUP BY stratum, cluster_id
),
from_samples AS (
    SELECT stratum, rule, threshold, sum(n)::BIGINT AS tokens, sum(gold)::BIGINT AS gold_count,
        sum(sampled)::BIGINT AS model_count, model_count / tokens AS model_cut,
        excess_share(sampled, gold, n, false, stratum) AS gap, false AS is_exact
    FROM clusters GROUP BY stratum, rule, threshold
)
-- Where spectra were thinned, the samples of the whole run give the shares.
SELECT * REPLACE (max(kept_size) OVER w AS kept_size, max(entropy_after) OVER w AS entropy_after),
    gold_count / tokens AS gold_cut, is_exact AS "exact",
    threshold IS NOT DISTINCT FROM rule_thresholds()[rule][3] AS usual
FROM (FROM from_spectra UNION ALL BY NAME FROM from_samples)
WINDOW w AS (PARTITION BY stratum, rule, threshold)
QUALIFY row_number() OVER (w ORDER BY tokens DESC, is_exact DESC) = 1
ORDER BY stratum, rule, threshold
