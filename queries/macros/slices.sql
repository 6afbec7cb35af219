-- How much of the gold tokens and of the model's mass falls in each slice. Every cluster counts in
-- every slice. `counts` names a table of (stratum, cluster_id, is_exact, gold_slice, model_slice, n),
-- and `masses` one of (stratum, cluster_id, slice, mass) for its exact rows.
-- A stratum that has exact rows ignores its others.
CREATE MACRO _slices(counts, masses) AS TABLE
WITH counted AS (FROM query_table(counts) QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY stratum)),
sizes AS (SELECT stratum, cluster_id, is_exact, sum(n) AS n FROM counted GROUP BY ALL),
events AS (
    SELECT stratum, cluster_id, slice, sum(gold) AS gold, sum(sampled) AS sampled, sum(mass) AS mass
    FROM (
        SELECT stratum, cluster_id, gold_slice AS slice, n AS gold, 0 AS sampled, 0::DOUBLE AS mass FROM counted
        UNION ALL SELECT stratum, cluster_id, model_slice, 0, n, if(is_exact, 0, n) FROM counted
        UNION ALL SELECT stratum, cluster_id, slice, 0, 0, mass FROM query_table(masses)
    )
    WHERE slice IS NOT NULL GROUP BY ALL
),
seen AS (SELECT stratum, slice FROM events GROUP BY ALL HAVING sum(gold + sampled + mass) >= 0.01),
estimates AS (
    SELECT stratum, is_exact, slice, sum(n)::BIGINT AS tokens, sum(gold)::BIGINT AS gold_count,
        sum(sampled)::BIGINT AS model_count, sum(mass) / sum(n) AS model_share,
        _ratio(coalesce(mass - gold, 0), n) AS excess
    FROM sizes JOIN seen USING (stratum) LEFT JOIN events USING (stratum, slice, cluster_id)
    GROUP BY ALL
)
SELECT * EXCLUDE (excess), gold_count / tokens AS gold_share,
    _for_share(excess, is_exact, tokens / stratum.samples, gold_count + tokens * model_share, model_share) AS gap
FROM estimates;

-- For `counts`: the rows that are taken exactly, and those of runs that may have to be sampled.
CREATE MACRO _exact_or_sampled(exact_rows, chosen, exact, positions, fields, cluster_field, condition) AS TABLE
SELECT * EXCLUDE (logprobs, counts, top_ids), true AS is_exact FROM query_table(exact_rows)
UNION ALL SELECT *, false FROM sliced('tokens', chosen, fields, cluster_field, "where" := condition)
WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL AND _may_be_sampled(has_spectra, exact, positions);

-- A DOUBLE: casting every row would cost a tenth of the query.
CREATE MACRO _equal_width_bin(probability, bins) AS least(trunc(probability * bins), bins - 1);

-- Decade d holds probabilities in [10^-(d+1), 10^-d), and decade 0 includes 1.
CREATE MACRO _decade(logprob, deepest) AS least(greatest(ceil(-logprob / ln(10)) - 1, 0), deepest)::INTEGER;
CREATE MACRO _decade_low(d, deepest) AS CASE WHEN d < deepest THEN ('1e-' || (d + 1))::DOUBLE ELSE 0 END;
CREATE MACRO _decade_high(d) AS ('1e-' || d)::DOUBLE;

-- Tenths of the mass up to 0.9, then 0.99, 0.999, 0.9999 and 1.
CREATE MACRO _mass_slice(mass) AS CASE
    WHEN mass < 0.9 THEN floor(mass * 10)::INTEGER
    WHEN mass < 0.99 THEN 9 WHEN mass < 0.999 THEN 10 WHEN mass < 0.9999 THEN 11 ELSE 12
END;
CREATE MACRO _mass_edge(slice) AS
    CASE WHEN slice <= 9 THEN slice / 10 ELSE [0.99, 0.999, 0.9999, 1][slice - 9]::DOUBLE END;

-- Tied tokens share a rank and a mass above, which a spectrum cannot show. So a run whose sampled
-- tokens do not land uniformly on the line of mass, by six standard errors, gets no exact share.
CREATE MACRO _untied(source) AS TABLE
FROM query_table(source) SEMI JOIN (
    SELECT run FROM query_table(source) GROUP BY run
    HAVING 0.5 - avg(sample_mass_above + sample_prob / 2) < 6 / sqrt(12 * count(*))
) USING (run);
