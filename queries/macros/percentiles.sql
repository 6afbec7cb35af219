-- DuckDB holds a percentile's values in memory. So a large run gives an even sample of its rows.

CREATE MACRO _in_percentiles(doc, pos, output_rows) AS output_rows <= 4e6 OR _priority(doc, pos) < 4e6 / output_rows;

CREATE MACRO _percentile_warning(output_rows) AS CASE WHEN output_rows > 4e6 THEN
    'medians and percentiles rest on an even sample of 4 million rows, and so are off by up to about 0.05% in rank.'
END;

-- Between two infinite values, interpolation gives NaN.
CREATE MACRO _percentiles(value) AS list_transform(
    quantile_cont(value::FLOAT, [0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999]),
    lambda _q: if(isnan(_q), 'inf'::FLOAT, _q)
);

-- An aggregate over rows of tokens or pairs.
CREATE MACRO _median(value, doc, pos, output_rows) AS
    median(value) FILTER (_in_percentiles(doc, pos, output_rows))::DOUBLE;

-- The most uniform mixing that each stratum of tokens or pairs allows: V · min p.
CREATE MACRO _ceilings(source) AS TABLE
SELECT stratum, exp(min(room)) AS ceiling_min, exp(_median(room::FLOAT, doc, pos, output_rows)) AS ceiling_median,
    _percentile_warning(any_value(output_rows)) AS thinned
FROM (SELECT *, if(isinf(min_logprob), -1e30, ln(support_size) + min_logprob) AS room FROM query_table(source)) GROUP BY stratum;
