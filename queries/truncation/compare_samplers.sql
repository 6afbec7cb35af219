-- Question: If all rules cut the same mass, which keeps the most real tokens?
-- Grain: run and rule
-- Reading: For each truncation rule, this finds the threshold at which the rule removes the share
--   cut of the model's probability, to within about 0.001. gold_cut is then the share of real
--   tokens that the rule makes impossible. kept_size is the median number of tokens that the rule
--   leaves, and entropy_after is their mean entropy. top_k needs a whole number, so check in
--   model_cut how near it came. A rule that cannot cut the requested share is left out. So is
--   p_less, which has no threshold. truncation_sweep shows all the rules.
-- Formula: model_cut is the mean mass of the tokens that a rule removes. gold_cut is the share of
--   positions at which it removes the gold token.
-- Note: A rule with a lower gold_cut forbids less real text for the same cut. Only generating shows
--   what reads better.
-- Needs: spectra (rows in spectra)
-- Parameter temperature = 1: The temperature to apply before the rule.
-- Check temperature: from 0.01 to 100
-- Parameter cut = 0.1: The share of the model's probability that each rule is to remove, on
--   average.
-- Check cut: above 0 and under 1
-- Output columns: run, rule, threshold, tokens, model_cut, gold_cut ± se, kept_size, entropy_after,
--   in_blocks, warning, subset
-- Row keys: rule
-- Subtracted too: model_cut, kept_size, entropy_after
-- Positional order: runs, temperature, cut, positions, by, cluster, where
-- Table: run, subset, rule, threshold, model_cut, gold_cut, ci_low, ci_high, kept_size,
--   entropy_after
-- Chart: y=gold_cut y_label="share of real tokens cut" series=rule control=model_cut
--   control_label="the model's mass cut"
-- Chart: y=entropy_after y_label="entropy after the rule, nats" series=rule
-- Section: 7.2 What truncation cuts
WITH exact_rows AS MATERIALIZED (FROM spectral(exact := true)),
-- The search needs only some of the positions: the priorities up to `few`, and then up to `more`.
priorities AS (
    SELECT stratum, list_max(min(priority(doc, pos), 1000)) AS few,
        list_max(min(priority(doc, pos), 16000)) AS more
    FROM exact_rows GROUP BY stratum
),
-- Each rule's thresholds, from one that cuts nothing at strictness 0 to the strictest at 1.
grid AS (
    SELECT list({rule: rule, threshold: CASE
        WHEN rule = 'top_k' THEN round(exp(13 * (1 - strictness)))
        WHEN rule = 'top_n_sigma' THEN exp(3 - 11 * strictness)
        WHEN rule IN ('top_p', 'typical', 'top_h') THEN 1 / (1 + exp(20 * strictness - 12))
        ELSE 1 / (1 + exp(22 - 28 * strictness))
    END}) AS settings
    FROM unnest(map_keys(rule_thresholds())) rules(rule),
        (SELECT range / 48 AS strictness FROM range(49))
    WHERE rule <> 'p_less'
),
coarse AS NOT MATERIALIZED (
    FROM exact_rows JOIN priorities USING (stratum), grid WHERE priority(doc, pos) <= few
),
around AS (
    FROM settings_for(
        [1 / (1 + (1 / $cut - 1) / odds) FOR odds IN [0.7, 0.9, 1, 1.1, 1.4]],
        'coarse', $temperature
    )
),
fine AS NOT MATERIALIZED (
    FROM exact_rows JOIN priorities USING (stratum) JOIN around USING (stratum)
    WHERE priority(doc, pos) <= more
),
settled AS NOT MATERIALIZED (
    FROM exact_rows JOIN settings_for([$cut], 'fine', $temperature) USING (stratum)
)
FROM truncation_totals('settled', $temperature)
WHERE rule = 'top_k' OR abs(model_cut - $cut) < 0.002 + $cut / 20
ORDER BY stratum, gold_count, rule
