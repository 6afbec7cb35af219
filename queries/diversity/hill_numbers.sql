-- Question: Among how many tokens, in effect, is the model choosing?
-- Grain: run and order
-- Reading: diversity is the geometric mean over positions of the Hill number. Low orders count
--   the tail and high ones only the head. mean_diversity is the arithmetic mean, which a few
--   open-ended positions dominate. Another temperature or order needs spectra.
-- Formula: The Hill number of order k is (Σ pᵏ)^(1/(1−k)): exp(H) at 1, and 1 / max p at inf.
-- Parameter temperature: Applied first.
-- Parameter orders: A list of orders from 0 up; inf is one too.
-- Table: run, subset, hill_order, tokens, diversity, ci_low, ci_high, mean_diversity
-- Chart: y=diversity y_label="Hill number: tokens in effect" y_scale=log x=hill_order x_label=order
-- Section: 3.1 Diversity
CREATE MACRO hill_numbers(
    runs := NULL, "by" := NULL, cluster := NULL, temperature := 1, orders := [0.5, 1, 2, 3, 'inf'::DOUBLE], positions := 100000,
    "where" := NULL
) AS TABLE
WITH spectral AS NOT MATERIALIZED (
    FROM _spectral(runs, _needs_spectra(temperature, orders, positions), positions, 0, "by", cluster, "where", false)
),
tempered AS NOT MATERIALIZED (
    SELECT *, CASE
        WHEN k = 1 THEN list_dot_product(_masses(costs, counts), costs)
        WHEN isinf(k) THEN costs[1]
        ELSE (ln(list_dot_product(list_transform(costs, lambda c: exp(k * (costs[1] - c))), counts::DOUBLE[]))
            - k * costs[1]) / (1 - k)
    END AS log_number
    FROM (SELECT *, unnest(list_distinct(_orders(orders))) AS k FROM _tempered('spectral', temperature))
),
stored AS (
    SELECT stratum, count(*) AS n, unnest(_orders(NULL)) AS k,
        unnest(_log_diversities(power_half, entropy, simpson, power3, top1_mass)) AS logs,
        unnest([
            sum(power_half * power_half), sum(exp(entropy)), sum(1 / simpson), sum(1 / sqrt(power3)), sum(1 / top1_mass)
        ]) AS total
    FROM sliced('tokens', runs, "by", cluster, tests_model := false, "where" := "where")
    WHERE entropy IS NOT NULL AND temperature = 1 AND NOT (has_spectra AND _needs_spectra(temperature, orders, positions))
    GROUP BY stratum, cluster_id
),
clusters AS (
    FROM stored WHERE _require(list_min(_orders(orders)) >= 0, 'orders must be numbers from 0 up.')
        AND list_contains(_orders(orders), k)
    UNION ALL SELECT stratum, count(*), k, sum(log_number), sum(exp(log_number)) FROM tempered GROUP BY stratum, cluster_id, k
),
estimates AS (
    SELECT stratum, k, sum(n)::BIGINT AS tokens,
        _exp(_positive_mean(logs, n)) AS geometric, _at_least(_ratio(total, n), 1) AS plain
    FROM clusters GROUP BY stratum, k
)
SELECT stratum.run, if(k = 0.5, '1/2', printf('%g', k)) AS hill_order, tokens,
    geometric.value AS diversity, geometric.se, geometric.ci_low, geometric.ci_high,
    plain.value AS mean_diversity, plain.se AS mean_diversity_se,
    plain.ci_low AS mean_diversity_ci_low, plain.ci_high AS mean_diversity_ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, k;
