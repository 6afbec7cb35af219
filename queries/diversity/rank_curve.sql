-- Question: How fast does probability fall with rank?
-- Grain: run and rank
-- Reading: prob is the mean probability of the token at a rank, and mass_beyond the mean mass of
--   all later ones. On logarithmic axes a power law is a straight line, and a flatter curve is a
--   heavier tail.
-- Needs: spectra (rows in spectra)
-- Parameter temperature: Applied first.
-- Table: run, subset, rank, prob, ci_low, ci_high, mass_beyond
-- Chart: y=prob y_label="mean probability" y_scale=log x=rank x_scale=log where="prob > 1e-12"
-- Chart: y=mass_beyond y_label="mass beyond that rank" x=rank x_scale=log
-- Section: 3.0 Diversity
CREATE MACRO rank_curve(runs := NULL, temperature := 1, positions := 100000, "by" := NULL, cluster := NULL) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _spectral(runs, true, positions, 0, "by", cluster, false)),
ranked AS NOT MATERIALIZED (
    SELECT *, unnest(flatten(list_transform(
        [1, 10, 100, 1000, 10000, 100000], lambda decade: [decade, 2 * decade, 5 * decade]
    ))) AS rank
    FROM (
        SELECT *, _running(masses) AS mass_to, _running(counts) AS tokens_to
        FROM (SELECT *, _masses(costs, counts) AS masses FROM _tempered('spectral', temperature))
    )
),
placed AS NOT MATERIALIZED (
    SELECT *, least(_place_of_total(tokens_to, rank), len(costs)) AS place, ceil(place - 1e-9)::INTEGER AS level,
        -- A bin's tokens run from its upper edge to its lower.
        (level > _head_tokens())::INTEGER * bin * (place - level + 0.5 - 0.5 / counts[level]) AS within
    FROM ranked
),
clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), rank, count(*) AS n,
        sum(if(rank <= support_size, exp(-costs[level] - within), 0)) AS prob,
        sum(greatest(mass_to[-1] - _total_at(mass_to, place), 0)) AS beyond, max(support_size) AS widest
    FROM placed GROUP BY run, _cell, rank
),
estimates AS (
    SELECT run, subset, in_blocks, warning, rank, sum(n)::BIGINT AS tokens,
        _ratio(prob, n) AS mean, _ratio(beyond, n) AS rest
    FROM clusters GROUP BY ALL HAVING rank <= max(widest)
)
SELECT run, rank, tokens, unnest(_main(mean, 'prob')), unnest(_further(rest, 'mass_beyond')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, rank;
