-- How much of the gold tokens and of the model's mass falls in each slice. Every cluster counts in
-- every slice. `counts` names a table of (run, subset, in_blocks, warning, _cell, is_exact,
-- gold_slice, model_slice, n), and `masses` one of (run, _cell, slice, mass) for its exact rows.
-- A run that has exact rows ignores its others.
CREATE MACRO _slices(counts, masses) AS TABLE
WITH numbered AS (
    SELECT *, _join_key(run, subset) AS part FROM query_table(counts)
    QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY run)
),
sizes AS (SELECT part, run, subset, in_blocks, warning, is_exact, _cell, sum(n) AS n FROM numbered GROUP BY ALL),
events AS (
    SELECT part, _cell, slice, sum(gold) AS gold, sum(sampled) AS sampled, sum(mass) AS mass
    FROM (
        SELECT part, _cell, unnest([gold_slice, model_slice]) AS slice,
            unnest([n, 0]) AS gold, unnest([0, n]) AS sampled, unnest([0, if(is_exact, 0, n)])::DOUBLE AS mass
        FROM numbered
        UNION ALL SELECT part, _cell, slice, 0, 0, mass
        FROM query_table(masses) JOIN (FROM sizes WHERE is_exact) USING (run, _cell)
    )
    WHERE slice IS NOT NULL GROUP BY ALL
),
estimates AS (
    SELECT run, subset, in_blocks, warning, is_exact, slice, sum(n)::BIGINT AS tokens,
        sum(gold)::BIGINT AS gold_count, sum(sampled)::BIGINT AS model_count, sum(mass) / sum(n) AS model_share,
        _ratio(coalesce(mass - gold, 0), n) AS excess
    FROM sizes
    JOIN (SELECT part, slice FROM events GROUP BY ALL HAVING sum(gold + sampled + mass) >= 0.01) USING (part)
    LEFT JOIN events USING (part, slice, _cell)
    GROUP BY ALL
)
SELECT run, slice, tokens, gold_count, model_count, gold_count / tokens AS gold_share, model_share,
    unnest(_main(gap, 'gap')), in_blocks, is_exact AS exact, warning, subset
FROM (SELECT *, _for_share(excess, is_exact, tokens, gold_count, model_share) AS gap FROM estimates);

-- For `counts`: the rows that are taken exactly, and those of runs that may have to be sampled.
CREATE MACRO _exact_or_sampled(exact_rows, chosen, exact, positions, field, cluster_field) AS TABLE
SELECT * EXCLUDE (logprobs, counts, top_ids), true AS is_exact FROM query_table(exact_rows)
UNION ALL SELECT *, false FROM sliced('tokens', chosen, field, cluster_field)
WHERE gold_logprob IS NOT NULL AND sample_logprob IS NOT NULL AND _may_be_sampled(has_spectra, exact, positions);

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
