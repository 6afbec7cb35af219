-- Question: Among how many next tokens is the model choosing, in effect?
-- Grain: run and order
-- Reading: A Hill number is an effective number of tokens: a model that is evenly split between ten
--   tokens has a Hill number of 10. Its order says how much unlikely tokens count. Low orders count
--   the tail, and high orders count only the likeliest tokens. diversity is the geometric mean of
--   the Hill number over all positions. mean_diversity is the arithmetic mean, which a few
--   open-ended positions dominate. Orders other than the default ones, and temperatures other than
--   1, need spectra.
-- Formula: The Hill number of order k is (Σ pᵏ)^(1/(1−k)). At order 1 that is exp(H), and at order
--   inf it is 1 / max p.
-- Parameter temperature = 1: The temperature to apply to the model first.
-- Check temperature: from 0.01 to 100
-- Parameter orders = [0.5, 1, 2, 3, 'inf'::DOUBLE]: A list of orders. Each is a number from 0 up,
--   or inf.
-- Check orders: numbers from 0 up
-- Output columns: run, hill_order, tokens, diversity ± se, mean_diversity ±, in_blocks, warning,
--   subset
-- Row keys: hill_order
-- Positional order: runs, by, cluster, temperature, orders, positions, where
-- Table: run, subset, hill_order, tokens, diversity, ci_low, ci_high, mean_diversity
-- Chart: y=diversity y_label="Hill number: tokens in effect" y_scale=log x=hill_order x_label=order
-- Section: 3.1 Diversity

-- Every row of tokens has five orders at temperature 1. Anything else comes from spectra.
WITH exact_rows AS NOT MATERIALIZED (
    FROM spectral(
        exact := $temperature <> 1 OR coalesce($positions <> 100000, false)
            OR list_has_all([0.5, 1, 2, 3, 'inf'::DOUBLE], $orders::DOUBLE[]) IS false,
        tests_model := false
    )
),
asked AS (SELECT DISTINCT unnest(coalesce($orders::DOUBLE[], [0.5, 1, 2, 3, 'inf'::DOUBLE])) AS k),
numbers AS NOT MATERIALIZED (
    SELECT *, CASE
        WHEN k = 1 THEN list_dot_product(masses, costs)
        WHEN isinf(k) THEN costs[1]
        ELSE (
            ln(list_dot_product([exp(k * (costs[1] - c)) FOR c IN costs], counts::DOUBLE[]))
            - k * costs[1]
        ) / (1 - k)
    END AS log_number
    FROM tempered('exact_rows', $temperature), asked
),
from_spectra AS (
    SELECT stratum, cluster_id, count(*) AS n, k, sum(log_number) AS logs,
        sum(exp(log_number)) AS total
    FROM numbers GROUP BY ALL
),
from_columns AS (
    SELECT stratum, cluster_id, count(*) AS n, unnest([
        {k: 0.5::DOUBLE, logs: sum(2 * ln(power_half)), total: sum(power_half * power_half)},
        {k: 1, logs: sum(entropy), total: sum(exp(entropy))},
        {k: 2, logs: -sum(ln(simpson)), total: sum(1 / simpson)},
        {k: 3, logs: -sum(ln(power3)) / 2, total: sum(1 / sqrt(power3))},
        {k: 'inf'::DOUBLE, logs: -sum(ln(top1_mass)), total: sum(1 / top1_mass)}
    ], recursive := true)
    FROM sliced('tokens', tests_model := false) WHERE entropy IS NOT NULL AND $temperature = 1
    GROUP BY stratum, cluster_id
),
clusters AS (
    FROM from_spectra UNION ALL
    FROM from_columns SEMI JOIN asked USING (k) ANTI JOIN from_spectra USING (stratum)
)
SELECT stratum, if(k = 0.5, '1/2', printf('%g', k)) AS hill_order, sum(n)::BIGINT AS tokens,
    struct_update(estimate(logs, n, low := 0), link := 'exp') AS diversity,
    estimate(total, n, low := 1) AS mean_diversity
FROM clusters GROUP BY stratum, k ORDER BY stratum, k
