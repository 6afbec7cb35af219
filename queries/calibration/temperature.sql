-- Question: At what temperature does the model fit the text best?
-- Grain: run
-- Reading: Dividing the logits by temperature minimises the loss. Under 1, the model is too flat:
--   it is the text heated by inverse_temperature. The fit interpolates stored power sums, which
--   adds an error of up to about 1% that the interval leaves out. A fit that would have to be
--   extrapolated stops at ½ or 2, says so, and has no interval.
-- Table: run, subset, tokens, temperature, ci_low, ci_high, control_temperature, extrapolated
-- Chart: y=temperature y_label="best temperature" control=control_temperature null=1
-- Section: 8.2 Uniform mixing and temperature
CREATE MACRO temperature(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest([false, true]) AS is_control, unnest([-sum(gold_logprob), -sum(sample_logprob)]) AS loss,
        sum(entropy) AS h, sum(varentropy) AS w, 2 * sum(ln(power_half)) AS half,
        -sum(ln(simpson)) AS two, -sum(ln(power3)) / 2 AS three
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND entropy IS NOT NULL
    GROUP BY run, _cell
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
estimates AS (
    SELECT run, a.subset, a.in_blocks, a.warning, a.tokens, b.fit AS control,
        a.fit.value NOT BETWEEN 0.501 AND 1.999 AS extrapolated,
        _interval(a.fit.value, CASE WHEN NOT extrapolated THEN a.fit.se END, a.fit.df) AS gold
    FROM fits a JOIN fits b USING (run)
    WHERE a.subset IS NOT DISTINCT FROM b.subset AND b.is_control AND NOT a.is_control
)
SELECT run, tokens, unnest(_main(gold, 'temperature')), 1 / gold.value AS inverse_temperature,
    unnest(_further(control, 'control_temperature')), extrapolated, in_blocks, warning, subset
FROM estimates ORDER BY run, subset;
