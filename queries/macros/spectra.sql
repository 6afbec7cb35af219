-- Reading spectra. docs/distributions.md describes the public macros, and theory.md the method.

-- Whether spectra were asked for, rather than taken because that is quick.
CREATE MACRO _wants_spectra(exact, positions) AS
    coalesce(exact::BOOLEAN, positions::DOUBLE IS DISTINCT FROM 100000);

-- Priorities are only nearly even, so a filter on them lets some more rows through.
CREATE MACRO _with_margin(positions) AS 1.2 * positions + 100;
CREATE MACRO _may_be_kept(doc, pos, output_rows, positions) AS
    _priority(doc, pos) <= if(output_rows < 1e6, 1, coalesce(_with_margin(positions) / output_rows, 1));

-- At most `positions` rows of each run that has at most `most`: those with the lowest priorities.
CREATE MACRO _thinned(chosen, positions, most) AS TABLE
WITH _candidates AS NOT MATERIALIZED (
    FROM _spectra
    WHERE _selected(run, chosen) AND output_rows <= most
        AND (positions IS NULL OR _require_count(positions, 'positions', 1e15::BIGINT))
        AND tier >= coalesce(floor(log(8, output_rows / _with_margin(positions))), 0).least(4)
        AND _may_be_kept(doc, pos, output_rows, positions)
),
_limits AS (
    SELECT run, _priority(doc, pos) AS last_priority FROM _candidates WHERE output_rows > positions
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY last_priority) = positions
)
SELECT run, doc, pos, logprobs, counts, top_ids, output_rows AS spectra_rows
FROM _candidates LEFT JOIN _limits USING (run) WHERE _priority(doc, pos) <= coalesce(last_priority, 1);

-- Those rows beside their sliced tokens. Unasked, a run whose spectra are incomplete is left out.
CREATE MACRO _spectral(chosen, asked, positions, most, fields, cluster_field, condition, tests_model) AS TABLE
SELECT s.logprobs, s.counts, s.top_ids, t.*
FROM _thinned(chosen, positions, if(asked, 1e18, most)) s JOIN (
    FROM sliced('tokens', chosen, fields, cluster_field, tests_model, condition)
    WHERE has_spectra AND (asked OR output_rows <= most) AND gold_logprob IS NOT NULL
        -- Only for speed. Of a run with few spectra so far, it leaves fewer than `positions`.
        AND _may_be_kept(doc, pos, output_rows, positions)
) t USING (run, doc, pos)
WHERE asked OR spectra_rows >= output_rows;

-- The rows for an exact share. Unasked, a run is never thinned: sampling all of it says more.
CREATE MACRO _for_exact(chosen, exact, positions, fields, cluster_field, condition) AS TABLE
FROM _spectral(
    chosen, _wants_spectra(exact, positions), if(_wants_spectra(exact, positions), positions, NULL),
    if(exact IS NULL, 300000, 0), fields, cluster_field, condition, true
);

-- Filters the rows for the sampled alternative. After grouping, an anti join removes the rest.
CREATE MACRO _may_be_sampled(has_spectra, exact, positions) AS
    NOT (has_spectra AND _wants_spectra(exact, positions));

CREATE MACRO _require_temperature(temperature) AS
    _require(temperature::DOUBLE BETWEEN 0.01 AND 100, 'temperature must be from 0.01 to 100.');

-- Adds `costs`, the levels' surprisals at a temperature, and `bin`, a tail bin's width in them.
CREATE MACRO _tempered(source, temperature) AS TABLE
SELECT * EXCLUDE (_depths, _log_total), list_transform(_depths, lambda _d: _d + _log_total) AS costs,
    _bin_width() / temperature AS bin, _log_total - (gold_logprob - _top) / temperature AS gold_cost
FROM (
    SELECT *, ln(list_dot_product(list_transform(_depths, lambda _d: exp(-_d)), counts::DOUBLE[])) AS _log_total
    FROM (
        SELECT *, list_transform(logprobs, lambda _l: (_top - _l) / temperature) AS _depths
        FROM (SELECT *, logprobs[1] AS _top FROM query_table(source) WHERE _require_temperature(temperature))
    )
);

CREATE MACRO _masses(costs, counts) AS list_transform(costs, lambda _c, _i: counts[_i] * exp(-_c));

-- Running totals from 0. Eight at a time is several times faster than a window function.
CREATE MACRO _running(xs) AS list_transform(
    [list_transform(range(0, len(xs) + 1, 8), lambda _j: {
        a: coalesce(xs[_j + 1], 0)::DOUBLE, b: coalesce(xs[_j + 2], 0), c: coalesce(xs[_j + 3], 0),
        d: coalesce(xs[_j + 4], 0), e: coalesce(xs[_j + 5], 0), f: coalesce(xs[_j + 6], 0),
        g: coalesce(xs[_j + 7], 0), h: coalesce(xs[_j + 8], 0)
    })],
    lambda _eights: list_transform(
        [list_reduce(
            list_transform(_eights, lambda _e: [_e.a + _e.b + _e.c + _e.d + _e.e + _e.f + _e.g + _e.h]),
            lambda _before, _sum: list_append(_before, _before[-1] + _sum[1]), [0::DOUBLE]
        )],
        lambda _starts: flatten(list_transform(_eights, lambda _e, _b: _eight_totals(_starts[_b], _e)))
    )[1]
)[1];
CREATE MACRO _eight_totals(s, x) AS [
    s, s + x.a, s + x.a + x.b, s + x.a + x.b + x.c, s + x.a + x.b + x.c + x.d, s + x.a + x.b + x.c + x.d + x.e,
    s + x.a + x.b + x.c + x.d + x.e + x.f, s + x.a + x.b + x.c + x.d + x.e + x.f + x.g
];

-- How many entries of an ascending list lie under a value, by bisection.
CREATE MACRO _count_under(sorted, value) AS list_transform([value::DOUBLE], lambda _value: list_reduce(
    [512, 256, 128, 64, 32, 16, 8, 4, 2, 1]::BIGINT[],
    lambda _k, _step: _k + _step * ((sorted[_k + _step] < _value) IS TRUE)::BIGINT, 0::BIGINT
))[1];

-- A place in a spectrum counts levels: 33.5 is after 33 of them, and half of the next one's tokens.
CREATE MACRO _total_at(running, place) AS
    (1 - place + floor(place)) * running[floor(place)::BIGINT + 1]
    + (place - floor(place)) * coalesce(running[floor(place)::BIGINT + 2], 0);

-- Where a running total reaches a value, given that `n` whole levels come before.
CREATE MACRO _total_place(running, total, n) AS
    n + coalesce(greatest(total - running[n + 1], 0) / nullif(running[n + 2] - running[n + 1], 0), 0);
CREATE MACRO _place_of_total(running, total) AS list_transform(
    [greatest(_count_under(running, total) - 1, 0)], lambda _n: _total_place(running, total, _n)
)[1];

-- After the tokens that cost at most so much. Those of a bin are taken as spread evenly over it.
CREATE MACRO _whole_cost(costs, bin, most) AS
    1e-9 + least(most, greatest(most - bin / 2, coalesce(costs[_head_tokens()], most)));
CREATE MACRO _cost_place(costs, bin, most, n) AS
    n + (n >= _head_tokens())::INTEGER * _clamped(coalesce((most - costs[n + 1]) / bin + 0.5, 0));
CREATE MACRO _place_of_cost(costs, bin, most) AS list_transform(
    [_count_under(costs, _whole_cost(costs, bin, most))], lambda _n: _cost_place(costs, bin, most, _n)
)[1];

CREATE MACRO _clamped(share) AS least(greatest(share, 0), 1);

-- The next place that is after a whole token. With `back` 1, the last such place.
CREATE MACRO _whole_tokens(counts, place, back) AS floor(place) + coalesce(
    ceil((place - floor(place)) * counts[floor(place)::BIGINT + 1] - back + (2 * back - 1) * 1e-7)
        / counts[floor(place)::BIGINT + 1], 0
);

-- The share of a level's tokens that lie under a log-probability.
CREATE MACRO _share_under(level, index, logprob, bin) AS
    if(index <= _head_tokens(), (level < logprob)::DOUBLE, _clamped((logprob - level) / bin + 0.5));

CREATE MACRO mass_under(spectrum, logprob) AS list_transform([logprob::DOUBLE], lambda _cut: list_sum(list_transform(
    spectrum.logprobs, lambda _l, _i: spectrum.counts[_i] * exp(_l) * _share_under(_l, _i, _cut, spectrum.bin)
)))[1];

CREATE MACRO tokens_over(spectrum, logprob) AS list_transform([logprob::DOUBLE], lambda _cut: list_sum(list_transform(
    spectrum.logprobs, lambda _l, _i: spectrum.counts[_i] * (1 - _share_under(_l, _i, _cut, spectrum.bin))
)))[1];

CREATE MACRO spectra_at(temperature := 1, runs := NULL, positions := 100000) AS TABLE
WITH _rows AS NOT MATERIALIZED (FROM _spectral(runs, true, positions, 0, NULL, NULL, NULL, false))
SELECT run, doc, pos, {logprobs: list_transform(costs, lambda _c: -_c), counts: counts, bin: bin} AS spectrum,
    -costs[1] AS top_logprob, list_dot_product(_masses(costs, counts), costs) AS entropy,
    -gold_cost AS gold_logprob, gold_rank
FROM _tempered('_rows', temperature);

CREATE MACRO spectrum_levels(temperature := 1, runs := NULL, positions := 100000) AS TABLE
SELECT * EXCLUDE (spectrum, _mass), unnest(spectrum.logprobs) AS logprob, unnest(spectrum.counts) AS tokens,
    unnest(_mass) AS mass, unnest(_running(_mass)[:len(_mass)]) AS mass_above,
    unnest(_running(spectrum.counts)[:len(_mass)])::INTEGER AS tokens_above
FROM (
    SELECT *, list_transform(spectrum.logprobs, lambda _l, _i: spectrum.counts[_i] * exp(_l)) AS _mass
    FROM spectra_at(temperature, runs, positions)
);

-- Hill orders. By default, the five that every row of tokens has.
CREATE MACRO _orders(given) AS coalesce(given::DOUBLE[], [0.5, 1, 2, 3, 'inf'::DOUBLE]);
CREATE MACRO _needs_spectra(temperature, orders, positions) AS
    temperature <> 1 OR NOT list_has_all(_orders(NULL), _orders(orders)) OR coalesce(positions <> 100000, false);
