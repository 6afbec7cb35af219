-- Question: Of the rules that cut the same mass, which keeps the most real tokens?
-- Grain: run and rule
-- Reading: Each rule stands at the threshold at which it cuts that share of the model's mass, to
--   about 0.001. top_k takes the nearest whole number, so read its model_cut. A rule that cannot
--   cut that share is left out, and so is p_less, which has no threshold; truncation_sweep has both.
--   gold_cut is the share of real tokens that a rule makes impossible. kept_size is the median
--   number of tokens that it leaves, and entropy_after their mean entropy.
-- Formula: model_cut is the mean mass of the tokens that a rule removes, and gold_cut the share of
--   gold tokens among those.
-- Note: A lower gold_cut forbids less real text for the same cut. Only generating shows what reads better.
-- Needs: spectra (rows in spectra)
-- Parameter temperature: Applied before the rule.
-- Parameter cut: The mean mass that each rule is to remove.
-- Table: run, subset, rule, threshold, model_cut, gold_cut, ci_low, ci_high, kept_size, entropy_after
-- Chart: y=gold_cut y_label="share of real tokens cut" series=rule control=model_cut
--   control_label="the model's mass cut"
-- Chart: y=entropy_after y_label="entropy after the rule, nats" series=rule
-- Section: 7.2 What truncation cuts
CREATE MACRO compare_samplers(
    runs := NULL, temperature := 1, cut := 0.1, positions := 100000, "by" := NULL, cluster := NULL, "where" := NULL
) AS TABLE
WITH spectral AS MATERIALIZED (
    FROM _spectral(runs, true, positions, 0, "by", cluster, "where", true)
    WHERE _require(cut::DOUBLE > 0 AND cut::DOUBLE < 1, 'cut must be above 0 and under 1.')
),
-- The search needs only some of the positions: the priorities up to `few`, and then up to `more`.
priorities AS (
    SELECT stratum, list_max(min(_priority(doc, pos), 1000)) AS few, list_max(min(_priority(doc, pos), 16000)) AS more
    FROM spectral GROUP BY stratum
),
coarse AS NOT MATERIALIZED (
    SELECT *, flatten(list_transform(_adjustable_rules(), lambda r:
        list_transform(range(49), lambda step: {rule: r, threshold: _threshold_at(r, step / 48)})
    )) AS settings
    FROM spectral JOIN priorities USING (stratum) WHERE _priority(doc, pos) <= few
),
around AS (
    SELECT stratum, flatten(list(list_transform([0.7, 0.9, 1, 1.1, 1.4], lambda ratio: {
        rule: rule, threshold: _threshold_for(rule, curve, 1 / (1 + (1 / cut - 1) / ratio))
    }))) AS settings
    FROM _cut_curves('coarse', temperature) GROUP BY stratum
),
fine AS NOT MATERIALIZED (
    FROM spectral JOIN priorities USING (stratum) JOIN around USING (stratum) WHERE _priority(doc, pos) <= more
),
chosen AS (
    SELECT stratum, list({rule: rule, threshold: _threshold_for(rule, curve, cut)}) AS settings
    FROM _cut_curves('fine', temperature) GROUP BY stratum
),
settled AS NOT MATERIALIZED (FROM spectral JOIN chosen USING (stratum)),
estimates AS (SELECT *, _if_enough(gold_cut, gold_count) AS lost FROM _truncation_estimates('settled', temperature))
SELECT stratum.run, rule, threshold, tokens, model_cut, lost.value AS gold_cut, lost.se, lost.ci_low, lost.ci_high,
    kept_size, entropy_after, stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates WHERE rule = 'top_k' OR abs(model_cut - cut) < 0.002 + cut / 20 ORDER BY stratum, gold_count, rule;
