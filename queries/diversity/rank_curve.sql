-- Question: How fast does probability fall from the first guess to later ones?
-- Grain: run and rank
-- Reading: prob is the mean probability of the token at a given rank, where the model's top token
--   has rank 1. mass_beyond is the mean total probability of all later ranks. On logarithmic axes a
--   power law is a straight line, and a flatter curve means a heavier tail.
-- Formula: prob is the mean of the rank-th largest p, and mass_beyond is the mean sum of all
--   smaller ones.
-- Needs: spectra (rows in spectra)
-- Parameter temperature = 1: The temperature to apply to the model first.
-- Check temperature: from 0.01 to 100
-- Output columns: run, rank, tokens, prob ± se, mass_beyond ±, in_blocks, warning, subset
-- Row keys: rank
-- Positional order: runs, temperature, positions, by, cluster, where
-- Table: run, subset, rank, prob, ci_low, ci_high, mass_beyond
-- Chart: y=prob y_label="mean probability" y_scale=log x=rank x_scale=log where="prob > 1e-12"
-- Chart: y=mass_beyond y_label="mass beyond that rank" x=rank x_scale=log
-- Section: 3.0 Diversity
WITH exact_rows AS NOT MATERIALIZED (FROM spectral(exact := true, tests_model := false)),
summed AS NOT MATERIALIZED (
    SELECT *, running_totals(masses) AS mass_to, running_totals(counts) AS tokens_to
    FROM tempered('exact_rows', $temperature)
),
ranked AS NOT MATERIALIZED (
    SELECT *,
        unnest(flatten([[r, 2 * r, 5 * r] FOR r IN [1, 10, 100, 1000, 10000, 100000]])) AS rank
    FROM summed
),
placed AS NOT MATERIALIZED (
    SELECT *, least(place_of_total(tokens_to, rank), len(costs)) AS place FROM ranked
),
probabilities AS NOT MATERIALIZED (
    SELECT *, ceil(place - 1e-9)::INTEGER AS level,
        -- A bin's tokens run from its upper edge to its lower.
        level_width(level, bin) * (place - level + 0.5 - 0.5 / counts[level]) AS within,
        if(rank <= support_size, exp(-costs[level] - within), 0) AS prob,
        greatest(mass_to[-1] - total_at(mass_to, place), 0) AS beyond
    FROM placed
),
clusters AS (
    SELECT stratum, rank, cluster_id, count(*) AS n, sum(prob) AS prob, sum(beyond) AS beyond,
        max(support_size) AS widest
    FROM probabilities GROUP BY ALL
)
SELECT stratum, rank, sum(n)::BIGINT AS tokens, share(prob, n) AS prob,
    share(beyond, n) AS mass_beyond
FROM clusters GROUP BY stratum, rank HAVING rank <= max(widest) ORDER BY stratum, rank
