-- The clustered interval, written once. An interval is a struct (value, se, ci_low, ci_high, df).
-- `list_transform([x], lambda y: …)[1]` names x, so that it is bound and computed only once.

-- The 97.5% point of Student's t: a table, then the Cornish-Fisher series.
CREATE MACRO _student(df) AS CASE WHEN df >= 1 THEN coalesce(
    [12.7062047, 4.3026527, 3.1824463, 2.7764451, 2.5705818, 2.4469119, 2.3646243, 2.3060041,
     2.2621572, 2.2281389, 2.2009852, 2.1788128][df]::DOUBLE,
    1.9599640 + (2.3722712 + (2.8224986 + (2.5558497 + 1.5895341 / df) / df) / df) / df
) END;

CREATE MACRO _interval(estimate, standard_error, freedom) AS list_transform(
    [{x: estimate::DOUBLE, se: standard_error::DOUBLE, df: freedom::BIGINT}],
    lambda i: {
        value: CASE WHEN NOT isnan(i.x) THEN i.x END, se: i.se,
        ci_low: i.x - _student(i.df) * i.se, ci_high: i.x + _student(i.df) * i.se, df: i.df
    }
)[1];

-- `left_out` lists the estimate without each cluster in turn.
CREATE MACRO _jackknife(estimate, left_out) AS list_transform(
    [{x: estimate, xs: left_out}],
    lambda j: _interval(
        j.x,
        CASE WHEN len(j.xs) > 1 AND isfinite(j.x + list_sum(j.xs))
            THEN sqrt((len(j.xs) - 1) * list_var_pop(j.xs)) END,
        len(j.xs) - 1
    )
)[1];

-- An aggregate over one row per cluster: sum(total) / sum(weight).
-- A cluster that lacks either is left out.
CREATE MACRO _ratio(total, weight) AS list_transform(
    [{
        a: sum(total::DOUBLE) FILTER (weight IS NOT NULL), b: sum(weight::DOUBLE) FILTER (total IS NOT NULL),
        parts: list({a: total::DOUBLE, b: weight::DOUBLE}) FILTER (total IS NOT NULL AND weight IS NOT NULL)
    }],
    lambda r: list_transform(
        [{a: r.a, b: r.b}],
        lambda s: _jackknife(s.a / s.b, list_transform(r.parts, lambda p: (s.a - p.a) / (s.b - p.b)))
    )[1]
)[1];

-- The same for users' own queries.
CREATE MACRO clustered_mean(total, weight) AS list_transform(
    [_ratio(total, weight)],
    lambda m: {mean: m.value, se: m.se, ci_low: m.ci_low, ci_high: m.ci_high}
)[1];

CREATE MACRO _exp(i) AS
    {value: exp(i.value), se: exp(i.value) * i.se, ci_low: exp(i.ci_low), ci_high: exp(i.ci_high)};

CREATE MACRO _root(i) AS {
    value: sqrt(i.value), se: i.se / nullif(2 * sqrt(i.value), 0),
    ci_low: sqrt((i.ci_low + abs(i.ci_low)) / 2), ci_high: sqrt(i.ci_high)
};

-- unnest(_main(i, 'gap')) gives the columns gap, se, ci_low and ci_high, and _further gives gap,
-- gap_se and so on. from_json is here only because it can make a type out of text.
CREATE MACRO _main(i, name, prefix := '') AS cast_to_type(row(i.value, i.se, i.ci_low, i.ci_high), from_json(
    '{}', printf('{"%1$s":"DOUBLE","%2$sse":"DOUBLE","%2$sci_low":"DOUBLE","%2$sci_high":"DOUBLE"}', name, prefix)
));
CREATE MACRO _further(i, name) AS _main(i, name, prefix := name || '_');

CREATE MACRO _if_enough(bounds, events) AS _interval(
    bounds.value, CASE WHEN events >= 10 THEN bounds.se END, bounds.df
);

-- With an exact share only the gold tokens are random. While few are expected, their spread can be
-- far too small by chance, so the error is at least what the model's share predicts.
CREATE MACRO _for_exact_share(bounds, n, gold, share) AS _interval(
    bounds.value,
    CASE
        WHEN gold + n * share < 10 OR bounds.se IS NULL THEN NULL
        WHEN n * share < 100 THEN greatest(bounds.se, sqrt(greatest(share * (1 - share), 0) / n))
        ELSE bounds.se
    END,
    bounds.df
);

CREATE MACRO _for_share(bounds, is_exact, n, gold, share) AS if(
    is_exact, _for_exact_share(bounds, n, gold, share), _if_enough(bounds, round(gold + n * share))
);

-- A confident bin with no miss yet looks far too certain. Until it expects about ten misses,
-- its error is at least what the model itself predicts from `variance` per token.
CREATE MACRO _for_bin(bounds, n, confidence, variance) AS _interval(
    bounds.value,
    CASE
        WHEN n < 10 OR bounds.se IS NULL THEN NULL
        WHEN n < 30 OR n * (1 - confidence) < 20
            THEN greatest(bounds.se, sqrt(greatest(variance, 1 / (n * 4)) / n))
        ELSE bounds.se
    END,
    bounds.df
);

CREATE MACRO _verdict(bounds, if_positive, if_negative, otherwise) AS
    CASE WHEN bounds.ci_low > 0 THEN if_positive WHEN bounds.ci_high < 0 THEN if_negative
    ELSE otherwise END;

-- Pure mixing can reach its ceiling exactly, so only an interval wholly above it refutes.
CREATE MACRO _mixing_verdict(low, high, ceiling) AS CASE
    WHEN high < -1e-6 OR low > ceiling * 1.001 + 1e-6 THEN 'refuted'
    WHEN low > 1e-6 THEN 'supported'
    ELSE 'undecided'
END;
