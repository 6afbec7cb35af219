-- Question: What does each truncation rule cut from the model, and from real text?
-- Grain: run, rule and threshold
-- Reading: model_cut is the mass that the rule removes, and gold_cut the share of real tokens that
--   it makes impossible. kept_size is the median number of tokens that it leaves, and entropy_after
--   their mean entropy. usual marks each rule's customary threshold. Spectra are needed for those
--   two figures, for top_h and for any other temperature; unasked, they are read for runs of up to
--   ten million tokens. top_n_sigma keeps nearly everything for a model with a few extremely low
--   logits, such as pythia-70m.
-- Formula: model_cut is the mean mass of the tokens that a rule removes, and gold_cut the share of
--   gold tokens among those.
-- Note: gap is model_cut − gold_cut: above 0, the rule removes more mass than real text has there.
-- Parameter temperature: Applied before the rule.
-- Table: run, subset, rule, threshold, model_cut, gold_cut, gap, ci_low, ci_high, kept_size,
--   entropy_after
-- Chart: y=model_cut y_label="share that is cut" control=gold_cut control_label="of real tokens"
--   value_label="of the model's mass" x=threshold x_scale=even facet=rule where="threshold IS NOT NULL"
-- Section: 7.1 What truncation cuts
CREATE MACRO truncation_sweep(
    runs := NULL, "by" := NULL, cluster := NULL, temperature := 1, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH spectral AS NOT MATERIALIZED (
    SELECT *, _swept_settings() AS settings
    FROM _spectral(
        runs, temperature <> 1 OR _wants_spectra(exact, positions), positions, if(exact IS NULL, 1e7, 0),
        "by", cluster, "where", true
    )
    WHERE _require(temperature = 1 OR exact IS NOT false, 'Another temperature needs spectra. Leave out exact=false.')
),
from_spectra AS MATERIALIZED (SELECT * EXCLUDE (gold_cut), true AS is_exact FROM _truncation_estimates('spectral', temperature)),
candidates AS (
    SELECT stratum, cluster_id,
        _candidate(gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy, top1_mass, logprob_sd, simpson, NULL) AS g,
        _candidate(sample_logprob, sample_rank, sample_mass_above, sample_typical_mass, entropy, top1_mass, logprob_sd, simpson, NULL) AS s
    FROM sliced('tokens', runs, "by", cluster, "where" := "where")
    WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL AND _require_temperature(temperature)
        AND temperature = 1 AND _may_be_sampled(has_spectra, exact, positions)
),
clusters AS (
    SELECT stratum, count(*) AS n, unnest(flatten([
        _sweep('top_k', g, s), _sweep('top_p', g, s), _sweep('epsilon', g, s), _sweep('eta', g, s),
        _sweep('typical', g, s), _sweep('min_p', g, s), _sweep('top_n_sigma', g, s), _sweep('top_a', g, s),
        [_cut('p_less', NULL, g, s)]
    ]), recursive := true)
    FROM candidates GROUP BY stratum, cluster_id
),
from_samples AS (
    SELECT stratum, rule, threshold, sum(n)::BIGINT AS tokens, sum(gold)::BIGINT AS gold_count, sum(sampled)::BIGINT AS model_count,
        model_count / tokens AS model_cut, _if_enough(_share_gap(sampled - gold, n), gold_count + model_count) AS gap, false AS is_exact
    FROM clusters GROUP BY stratum, rule, threshold
),
-- Where spectra were thinned, the samples of the whole run give the shares.
merged AS (
    SELECT *, max(kept_size) OVER w AS kept, max(entropy_after) OVER w AS entropy
    FROM (FROM from_spectra UNION ALL BY NAME FROM from_samples)
    WINDOW w AS (PARTITION BY stratum, rule, threshold)
    QUALIFY row_number() OVER (w ORDER BY tokens DESC, is_exact DESC) = 1
)
SELECT stratum.run, rule, threshold, threshold IS NOT DISTINCT FROM _thresholds(rule)[3] AS usual,
    tokens, gold_count, model_count, gold_count / tokens AS gold_cut, model_cut, gap.value AS gap, gap.se, gap.ci_low, gap.ci_high,
    stratum.in_blocks, kept AS kept_size, entropy AS entropy_after, is_exact AS exact, stratum.warning, stratum.subset
FROM merged ORDER BY stratum, rule, threshold;
