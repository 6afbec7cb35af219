-- How often sampled and gold tokens fall in each slice. `counts` names a table of (run, subset,
-- in_blocks, warning, _cell, gold_slice, model_slice, n). Every cluster counts in every slice.
CREATE MACRO _slices(counts) AS TABLE
WITH numbered AS NOT MATERIALIZED (SELECT *, _join_key(run, subset) AS part FROM query_table(counts)),
events AS (
    SELECT part, _cell, slice, sum(gold) AS gold, sum(sampled) AS sampled
    FROM (
        SELECT part, _cell, unnest([gold_slice, model_slice]) AS slice,
            unnest([n, 0]) AS gold, unnest([0, n]) AS sampled
        FROM numbered
    )
    WHERE slice IS NOT NULL GROUP BY ALL
),
sizes AS (SELECT part, run, subset, in_blocks, warning, _cell, sum(n) AS n FROM numbered GROUP BY ALL),
estimates AS (
    SELECT run, subset, in_blocks, warning, slice, sum(n)::BIGINT AS tokens,
        sum(gold)::BIGINT AS gold_count, sum(sampled)::BIGINT AS model_count,
        _ratio(coalesce(sampled - gold, 0), n) AS excess
    FROM sizes
    JOIN (SELECT DISTINCT part, slice FROM events) USING (part)
    LEFT JOIN events USING (part, slice, _cell)
    GROUP BY ALL
)
SELECT run, slice, tokens, gold_count, model_count,
    gold_count / tokens AS gold_share, model_count / tokens AS model_share,
    unnest(_main(gap, 'gap')), in_blocks, warning, subset
FROM (SELECT *, _if_enough(excess, gold_count + model_count) AS gap FROM estimates);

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
