-- Question: How fast does probability fall with rank?
-- Grain: run and rank
-- Reading: prob is the mean probability of the token at a rank, and mass_beyond the mean mass of
--   all later ones. On logarithmic axes a power law is a straight line, and a flatter curve is a
--   heavier tail.
-- Formula: prob is the mean of the rank-th largest p, and mass_beyond that of the sum of the
--   smaller ones.
-- Needs: spectra (rows in spectra)
-- Parameter temperature: Applied first.
-- Table: run, subset, rank, prob, ci_low, ci_high, mass_beyond
-- Chart: y=prob y_label="mean probability" y_scale=log x=rank x_scale=log where="prob > 1e-12"
-- Chart: y=mass_beyond y_label="mass beyond that rank" x=rank x_scale=log
-- Section: 3.0 Diversity
CREATE MACRO rank_curve(
    runs := NULL, temperature := 1, positions := 100000, "by" := NULL, cluster := NULL, "where" := NULL
) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _spectral(runs, true, positions, 0, "by", cluster, "where", false)),
summed AS NOT MATERIALIZED (
    SELECT *, _running(masses) AS mass_to, _running(counts) AS tokens_to
    FROM (SELECT *, _masses(costs, counts) AS masses FROM _tempered('spectral', temperature))
),
ranked AS NOT MATERIALIZED (
    SELECT *, unnest(flatten(list_transform(
        [1, 10, 100, 1000, 10000, 100000], lambda decade: [decade, 2 * decade, 5 * decade]
    ))) AS rank
    FROM summed
),
placed AS NOT MATERIALIZED (
    SELECT *, least(_place_of_total(tokens_to, rank), len(costs)) AS place, ceil(place - 1e-9)::INTEGER AS level,
        -- A bin's tokens run from its upper edge to its lower.
        (level > _head_tokens())::INTEGER * bin * (place - level + 0.5 - 0.5 / counts[level]) AS within
    FROM ranked
),
clusters AS (
    SELECT stratum, rank, count(*) AS n, sum(if(rank <= support_size, exp(-costs[level] - within), 0)) AS prob,
        sum(greatest(mass_to[-1] - _total_at(mass_to, place), 0)) AS beyond, max(support_size) AS widest
    FROM placed GROUP BY stratum, cluster_id, rank
),
estimates AS (
    SELECT stratum, rank, sum(n)::BIGINT AS tokens, _share(prob, n) AS mean, _share(beyond, n) AS rest
    FROM clusters GROUP BY stratum, rank HAVING rank <= max(widest)
)
SELECT stratum.run, rank, tokens, mean.value AS prob, mean.se, mean.ci_low, mean.ci_high,
    rest.value AS mass_beyond, rest.se AS mass_beyond_se,
    rest.ci_low AS mass_beyond_ci_low, rest.ci_high AS mass_beyond_ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM estimates ORDER BY stratum, rank;
