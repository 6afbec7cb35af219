-- Question: At what temperature does the model fit the text best?
-- Grain: run
-- Reading: Dividing the logits by temperature minimises the loss. Under 1, the model is too flat:
--   it is the text heated by inverse_temperature. Where exact is true, this is the maximum of the
--   likelihood under the spectra, from 1/8 to 8. Elsewhere it interpolates stored power sums from
--   ½ to 2, which adds an error of up to about 1% that the interval leaves out. A fit at the end of
--   its range is marked extrapolated, and has no interval.
-- Table: run, subset, tokens, temperature, ci_low, ci_high, control_temperature, extrapolated, exact
-- Chart: y=temperature y_label="best temperature" control=control_temperature null=1
-- Section: 8.2 Uniform mixing and temperature
CREATE MACRO temperature(
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000
) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster)),
clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest([false, true]) AS is_control, unnest([-sum(gold_logprob), -sum(sample_logprob)]) AS loss,
        sum(entropy) AS h, sum(varentropy) AS w, 2 * sum(ln(power_half)) AS half,
        -sum(ln(simpson)) AS two, -sum(ln(power3)) / 2 AS three
    FROM _exact_or_sampled('spectral', runs, exact, positions, "by", cluster) WHERE entropy IS NOT NULL
    GROUP BY run, _cell, is_exact QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY run)
),
means AS (
    -- Two rows per cluster: the means over everything, and over everything else.
    SELECT run, subset, in_blocks, warning, is_control, n, whole, sum(n) OVER r - out * n AS m,
        (sum(loss) OVER r - out * loss) / m AS loss, (sum(h) OVER r - out * h) / m AS h,
        (sum(w) OVER r - out * w) / m AS w, (sum(half) OVER r - out * half) / m AS half,
        (sum(two) OVER r - out * two) / m AS two, (sum(three) OVER r - out * three) / m AS three
    FROM clusters, (VALUES (true, 0), (false, 1)) AS kinds(whole, out)
    WINDOW r AS (PARTITION BY run, subset, is_control, whole)
),
fits AS (
    SELECT run, subset, in_blocks, warning, is_control, (sum(n) FILTER (whole))::BIGINT AS tokens,
        _jackknife(any_value(t) FILTER (whole), list(t) FILTER (NOT whole)) AS fit
    FROM (SELECT *, _fit_temperature(loss, h, w, half, two, three) AS t FROM means)
    GROUP BY run, subset, in_blocks, warning, is_control
),
chosen AS (
    SELECT a.run, a.subset, a.in_blocks, a.warning, a.tokens, b.fit AS control, e.run IS NOT NULL AS is_exact,
        if(is_exact, e.fit, a.fit) AS best
    FROM fits a JOIN fits b ON b.run = a.run AND b.subset IS NOT DISTINCT FROM a.subset
    LEFT JOIN _likeliest_temperature('spectral') e ON e.run = a.run AND e.subset IS NOT DISTINCT FROM a.subset
    WHERE b.is_control AND NOT a.is_control
),
estimates AS (
    SELECT *, abs(log2(best.value)) > if(is_exact, 2.999, 0.998) AS extrapolated,
        _interval(best.value, CASE WHEN NOT extrapolated THEN best.se END, best.df) AS gold
    FROM chosen
)
SELECT run, tokens, unnest(_main(gold, 'temperature')), 1 / gold.value AS inverse_temperature,
    unnest(_further(control, 'control_temperature')), extrapolated, in_blocks, is_exact AS exact, warning, subset
FROM estimates ORDER BY run, subset;
