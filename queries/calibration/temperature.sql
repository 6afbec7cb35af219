-- Question: At what temperature does the model fit the text best?
-- Grain: run
-- Reading: Dividing the logits by this temperature gives the lowest loss on the text. Under 1 the
--   model is too flat, and above 1 it is too sure. control_temperature is the same fit to the
--   model's own draws, and should be near 1. Where exact is true, the fit uses the stored spectra
--   and searches from 1/8 to 8. Otherwise it is interpolated between ½ and 2, which adds an error
--   of up to about 1%, and the interval is widened by that much. A fit at the end of its range is
--   marked as extrapolated, and has no interval.
-- Formula: temperature is the T that maximises the mean of ln g / T − ln Σ p^(1/T).
--   inverse_temperature is 1 / T, the temperature that would turn the fitted distribution back into
--   the model. Gold tokens with a probability of 0 are left out, since no temperature changes that.
-- Output columns: run, tokens, temperature ± se, inverse_temperature, control_temperature ±,
--   extrapolated, in_blocks, exact, warning, subset
-- Subtracted too: inverse_temperature
-- Table: run, subset, tokens, temperature, ci_low, ci_high, control_temperature, extrapolated,
--   exact
-- Chart: y=temperature y_label="best temperature" control=control_temperature null=1
-- Section: 8.2 Uniform mixing and temperature

-- The best β = 1/T is that at which tokens drawn from p^β have the gold tokens' mean surprisal.
WITH exact_rows AS NOT MATERIALIZED (FROM spectral() WHERE isfinite(gold_logprob)),

-- First, from the stored power sums. They give the Renyi entropies of orders ½, 1, 2 and 3.
power_sums AS (
    SELECT stratum, cluster_id, count(*) AS n,
        -sum(gold_logprob) AS gold_loss, -sum(sample_logprob) AS control_loss,
        sum(entropy) AS h, sum(varentropy) AS w, 2 * sum(ln(power_half)) AS half,
        -sum(ln(simpson)) AS two, -sum(ln(power3)) / 2 AS three
    FROM exact_or_sampled('exact_rows') WHERE entropy IS NOT NULL AND isfinite(gold_logprob)
    GROUP BY stratum, cluster_id, is_exact
    QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY stratum)
),
-- ln of the Renyi entropy is smooth in x = log2 β. The quartic k0 + k1·x + … + k4·x⁴ passes through
-- its four known values, and has its known slope at β = 1.
quartics AS (
    SELECT stratum, cluster_id, n, [gold_loss / n, control_loss / n] AS losses,
        least(h, w, half, two, three) > 0 AS is_defined,
        try(ln(h / n)) AS k0, -ln(2) * w / (2 * h) AS k1,
        try((ln(two / n) + ln(half / n)) / 2) - k0 AS even, try(ln(two / half) / 2) - k1 AS k3,
        (try(ln(three / n)) - k0 - log2(3) * (k1 + log2(3) * (even + log2(3) * k3)))
            / (log2(3) ^ 2 * (log2(3) ^ 2 - 1)) AS k4,
        even - k4 AS k2
    FROM leaving_out('power_sums')
),
-- Bisection finds the x from −1 to 1 at which the tempered surprisal equals each loss.
solved AS (
    SELECT *, CASE WHEN is_defined THEN [2 ^ -list_reduce(
        [0.5::DOUBLE ^ i FOR i IN range(1, 33)],
        lambda x, step: x + step * sign(
            exp(k0 + x * (k1 + x * (k2 + x * (k3 + x * k4))))
            * (1 - (2 ^ -x - 1) / ln(2) * (k1 + x * (2 * k2 + x * (3 * k3 + x * 4 * k4)))) - loss
        ),
        0::DOUBLE
    ) FOR loss IN losses] END AS fits
    FROM quartics
),
from_sums AS (
    SELECT stratum, overall(n)::BIGINT AS tokens, jackknife(fits[1], low := 0) AS rough,
        jackknife(fits[2], low := 0) AS control_temperature
    FROM solved GROUP BY stratum
),

-- Then from the spectra. A level's depth is how far it lies under the top, in nats.
deep AS NOT MATERIALIZED (
    SELECT *, logprobs[1] - gold_logprob AS gold_depth,
        [logprobs[1] - l FOR l IN logprobs] AS depths, counts::DOUBLE[] AS sizes
    FROM exact_rows
),
wholes AS (
    SELECT stratum, count(*) AS n, min(priority(doc, pos)) AS first_priority,
        -avg(gold_logprob + entropy) AS excess
    FROM exact_rows GROUP BY ALL
),
-- A grid on about 2,000 positions finds β roughly.
trials AS NOT MATERIALIZED (
    SELECT *, list_transform(depths, lambda d, i: sizes[i] * exp(-beta * d)) AS weights
    FROM (
        SELECT *, unnest(range(-12, 13)) / 4 AS x, 2 ^ x AS beta
        FROM deep JOIN wholes USING (stratum)
        WHERE priority(doc, pos) * n < 2000 OR priority(doc, pos) = first_priority
    )
),
grid AS (
    SELECT stratum, x, excess,
        avg(list_dot_product(weights, depths) / list_sum(weights) - ln(top1_mass) - entropy)
            AS rise,
        lead(rise) OVER (PARTITION BY stratum ORDER BY x) AS next
    FROM trials GROUP BY stratum, x, excess
),
starts AS (
    SELECT stratum, 2 ^ coalesce(
        max(x + (rise - excess) / (rise - next) / 4) FILTER (rise >= excess AND next < excess),
        if(min(rise) >= any_value(excess), 3, -3)
    ) AS beta
    FROM grid GROUP BY stratum
),
-- The cumulants of the depth at all positions refine it, by one step of Halley's method.
moments AS NOT MATERIALIZED (
    SELECT *, list_sum(weights) AS total, list_dot_product(weights, depths) / total AS m1,
        list_dot_product(weights, [d * d FOR d IN depths]) / total AS m2,
        list_dot_product(weights, [d * d * d FOR d IN depths]) / total AS m3
    FROM (
        SELECT *, list_transform(depths, lambda d, i: sizes[i] * exp(-beta * d)) AS weights
        FROM deep JOIN starts USING (stratum)
    )
),
cumulants AS (
    SELECT stratum, beta, cluster_id, sum(m1 - gold_depth) AS c1, sum(m2 - m1 * m1) AS c2,
        sum(m3 - 3 * m2 * m1 + 2 * m1 ^ 3) AS c3
    FROM moments GROUP BY ALL
),
refined AS (
    SELECT *, beta + c1 / greatest(c2 - c1 * c3 / (2 * c2), c2 / 2) AS stepped,
        if(abs(log2(beta)) >= 3, beta, least(greatest(stepped, 0.125), 8)) AS best
    FROM leaving_out('cumulants', 'stratum, beta')
),
from_spectra AS (
    SELECT stratum, jackknife(1 / best, low := 0) AS fit FROM refined GROUP BY stratum
),

chosen AS (
    SELECT *, fit IS NOT NULL AS "exact", coalesce(fit, rough) AS found
    FROM from_sums LEFT JOIN from_spectra USING (stratum)
),
flagged AS (
    SELECT *, abs(log2(found.value)) > if(fit IS NULL, 0.998, 2.999) AS extrapolated,
        -- The quartic is exact at T = 1, and strays from there.
        if(fit IS NULL, found.value * least(0.01 * abs(log2(found.value)), 0.005), 0) AS stray
    FROM chosen
)
SELECT *, 1 / found.value AS inverse_temperature, struct_update(
    found, se := CASE WHEN NOT extrapolated AND found.se > 0 THEN sqrt(found.se ^ 2 + stray ^ 2) END
) AS temperature
FROM flagged ORDER BY stratum
