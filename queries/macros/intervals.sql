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

-- `others` lists the estimate without each cluster in turn.
CREATE MACRO _from_left_out(estimate, others) AS list_transform(
    [{x: estimate, xs: others}],
    lambda j: _interval(
        j.x,
        CASE WHEN len(j.xs) > 1 AND list_count(j.xs) = len(j.xs) AND isfinite(j.x + list_sum(j.xs))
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
        lambda s: _from_left_out(s.a / nullif(s.b, 0), list_transform(r.parts, lambda p: (s.a - p.a) / (s.b - p.b)))
    )[1]
)[1];

-- The same for users' own queries.
CREATE MACRO clustered_mean(total, weight) AS list_transform(
    [_ratio(total, weight)],
    lambda m: {mean: m.value, se: m.se, ci_low: m.ci_low, ci_high: m.ci_high}
)[1];

-- For any other function of sums. `source` has the columns in `keys`, cluster_id, and sums. This gives
-- their totals without each cluster in turn, which is in left_out, and with all, where that is NULL.
CREATE MACRO _leaving_out(source, keys) AS TABLE FROM query(format('
    SELECT {1}, NULL AS left_out, sum(COLUMNS(* EXCLUDE ({1}, cluster_id))) FROM {0} GROUP BY {1}
    UNION ALL SELECT {1}, cluster_id,
        sum(COLUMNS(* EXCLUDE ({1}, cluster_id))) OVER (PARTITION BY {1}) - COLUMNS(* EXCLUDE ({1}, cluster_id))
    FROM {0}', source, keys));

-- Aggregates over those rows: a statistic's value, and its interval.
CREATE MACRO _overall(statistic, left_out) AS any_value(statistic) FILTER (left_out IS NULL);
CREATE MACRO _jackknife(statistic, left_out) AS
    _from_left_out(_overall(statistic, left_out), list(statistic) FILTER (left_out IS NOT NULL));

-- An interval is cut to what its quantity can be. Where all clusters agree, as when nothing rare has
-- happened yet, they tell nothing of the error. So there is none, except for a difference of 0.
CREATE MACRO _within(bounds, low, high) AS list_transform([bounds], lambda _b: if(
    _b.se > 1e-12 * abs(_b.value) OR (_b.se = 0 AND _b.value = 0 AND low < 0),
    {
        value: _b.value, se: _b.se, ci_low: least(greatest(_b.ci_low, low), _b.value),
        ci_high: greatest(least(_b.ci_high, high), _b.value), df: _b.df
    },
    {value: _b.value, se: NULL, ci_low: NULL, ci_high: NULL, df: _b.df}
))[1];
CREATE MACRO _at_least(bounds, low) AS _within(bounds, low, 'inf'::DOUBLE);
CREATE MACRO _unbounded(bounds) AS _at_least(bounds, '-inf'::DOUBLE);

-- The usual means: of anything, of what is never negative, of shares, and of differences of shares.
CREATE MACRO _mean(total, weight) AS _unbounded(_ratio(total, weight));
CREATE MACRO _positive_mean(total, weight) AS _at_least(_ratio(total, weight), 0);
CREATE MACRO _share(total, weight) AS _within(_ratio(total, weight), 0, 1);
CREATE MACRO _share_gap(total, weight) AS _within(_ratio(total, weight), -1, 1);

CREATE MACRO _exp(bounds) AS list_transform([bounds], lambda _b: {
    value: exp(_b.value), se: exp(_b.value) * _b.se, ci_low: exp(_b.ci_low), ci_high: exp(_b.ci_high), df: _b.df
})[1];

CREATE MACRO _root(bounds) AS list_transform([bounds], lambda _b: {
    value: sqrt(_b.value), se: _b.se / (2 * sqrt(_b.value)), ci_low: sqrt(_b.ci_low), ci_high: sqrt(_b.ci_high), df: _b.df
})[1];

-- The difference of two independent estimates, with Welch's degrees of freedom.
CREATE MACRO _unpaired(a, b) AS _interval(
    b.value - a.value, sqrt(a.se ^ 2 + b.se ^ 2),
    floor(1e-9 + coalesce((a.se ^ 2 + b.se ^ 2) ^ 2 / nullif(a.se ^ 4 / a.df + b.se ^ 4 / b.df, 0), 1))
);

CREATE MACRO _if(condition, bounds) AS list_transform([bounds], lambda _b:
    if(condition, _b, {value: _b.value, se: NULL, ci_low: NULL, ci_high: NULL, df: _b.df})
)[1];
-- A difference from something infinite says nothing of its size.
CREATE MACRO _if_finite(bounds) AS list_transform([bounds], lambda _b:
    if(isfinite(_b.value), _b, {value: NULL, se: NULL, ci_low: NULL, ci_high: NULL, df: _b.df})
)[1];
CREATE MACRO _if_enough(bounds, events) AS _if(events >= 10, bounds);

CREATE MACRO _with_least_error(bounds, least_error) AS list_transform([bounds], lambda _b:
    _interval(_b.value, CASE WHEN _b.se IS NOT NULL THEN greatest(_b.se, least_error) END, _b.df)
)[1];

-- For the model's share less the gold tokens'. With an exact share only those are random. While few
-- are expected, their spread can be far too small by chance, so the error is at least the binomial one.
-- Here and below, `n` counts one sample's tokens for each prompt, since the others may be copies.
CREATE MACRO _for_share(bounds, is_exact, n, events, share) AS _within(_if_enough(
    _with_least_error(bounds, if(is_exact AND n * share < 100, sqrt(greatest(share * (1 - share), 0) / n), 0)), events + 1e-6
), -1, 1);

-- A confident bin with no miss yet looks far too certain. Until it expects about ten misses,
-- its error is at least what the model itself predicts from `variance` per token.
CREATE MACRO _for_bin(bounds, n, confidence, variance) AS _if_enough(
    _with_least_error(bounds, if(n < 30 OR n * (1 - confidence) < 20, sqrt(greatest(variance, 1 / (n * 4)) / n), 0)), n
);

CREATE MACRO _verdict(bounds, if_positive, if_negative, otherwise) AS
    CASE WHEN bounds.ci_low > 0 THEN if_positive WHEN bounds.ci_high < 0 THEN if_negative
    ELSE otherwise END;

-- Runs that draw the same tokens differ only by float32's rounding, but with a tiny interval.
CREATE MACRO _clear_verdict(bounds, if_positive, if_negative) AS CASE
    WHEN bounds.ci_low > 1e-5 THEN if_positive WHEN bounds.ci_high < -1e-5 THEN if_negative ELSE 'undecided'
END;

-- Pure mixing can reach its ceiling exactly, so only an interval wholly above it refutes.
CREATE MACRO _mixing_verdict(low, high, ceiling) AS CASE
    WHEN high < -1e-6 OR low > ceiling * 1.001 + 1e-6 THEN 'refuted'
    WHEN low > 1e-6 THEN 'supported'
    ELSE 'undecided'
END;
