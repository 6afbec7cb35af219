-- Question: At what temperature does the model fit the text best?
-- Grain: run
-- Reading: Dividing the logits by temperature minimises the loss. Under 1, the model is too flat:
--   it is the text heated by inverse_temperature. Where exact is true, this is the maximum of the
--   likelihood under the spectra, from 1/8 to 8. Elsewhere it interpolates stored power sums from
--   ½ to 2, which adds an error of up to about 1% that the interval leaves out. A fit at the end of
--   its range is marked extrapolated, and has no interval. No temperature changes a probability of 0,
--   so impossible tokens are left out.
-- Formula: The T that maximises the mean of ln g / T − ln Σ p^(1/T).
-- Table: run, subset, tokens, temperature, ci_low, ci_high, control_temperature, extrapolated, exact
-- Chart: y=temperature y_label="best temperature" control=control_temperature null=1
-- Section: 8.2 Uniform mixing and temperature
CREATE MACRO temperature(
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster, "where") WHERE isfinite(gold_logprob)),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, -sum(gold_logprob) AS loss, -sum(sample_logprob) AS control_loss,
        sum(entropy) AS h, sum(varentropy) AS w, 2 * sum(ln(power_half)) AS half,
        -sum(ln(simpson)) AS two, -sum(ln(power3)) / 2 AS three
    FROM _exact_or_sampled('spectral', runs, exact, positions, "by", cluster, "where") WHERE entropy IS NOT NULL AND isfinite(gold_logprob)
    GROUP BY stratum, cluster_id, is_exact QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY stratum)
),
fits AS (
    SELECT stratum, left_out, n, _fit_temperature(loss / n, h / n, w / n, half / n, two / n, three / n) AS gold,
        _fit_temperature(control_loss / n, h / n, w / n, half / n, two / n, three / n) AS sampled
    FROM _leaving_out('clusters', 'stratum')
),
from_sums AS (
    SELECT stratum, _overall(n, left_out)::BIGINT AS tokens, _jackknife(gold, left_out) AS rough,
        _at_least(_jackknife(sampled, left_out), 0) AS control
    FROM fits GROUP BY stratum
),
chosen AS (
    SELECT *, fit IS NOT NULL AS is_exact, coalesce(fit, rough) AS found
    FROM from_sums LEFT JOIN _likeliest_temperature('spectral') USING (stratum)
),
flagged AS (SELECT *, abs(log2(found.value)) > if(is_exact, 2.999, 0.998) AS extrapolated FROM chosen),
estimates AS (SELECT *, _if(NOT extrapolated, _at_least(found, 0)) AS best FROM flagged)
SELECT stratum.run, tokens, best.value AS temperature, best.se, best.ci_low, best.ci_high, 1 / best.value AS inverse_temperature,
    control.value AS control_temperature, control.se AS control_temperature_se,
    control.ci_low AS control_temperature_ci_low, control.ci_high AS control_temperature_ci_high,
    extrapolated, stratum.in_blocks, is_exact AS exact, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum;
