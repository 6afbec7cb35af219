-- Which rows an analysis reads, and how it groups them.

CREATE MACRO _selected(run, runs) AS runs IS NULL OR list_contains(runs::VARCHAR[], run);

CREATE MACRO _require(condition, message) AS CASE WHEN condition THEN true ELSE error(message) END;

CREATE MACRO _require_count(value, name, most) AS _require(
    value::DOUBLE BETWEEN 1 AND most AND value::DOUBLE = floor(value::DOUBLE),
    name || ' must be a whole number from 1 to ' || most || '.'
);

-- A DOUBLE: casting every row would cost a tenth of the query.
CREATE MACRO _equal_width_bin(probability, bins) AS least(trunc(probability * bins), bins - 1);

-- Runs in the order given, else by name.
CREATE MACRO _comes_before(first_run, second_run, runs) AS coalesce(
    list_position(runs::VARCHAR[], first_run) < list_position(runs::VARCHAR[], second_run),
    first_run < second_run
);

-- Bytes of a text, less any split character at either end. DuckDB 1.5's decode(…, 'ignore') lets
-- one through at the end, so the whole characters are picked out by their lead bytes, in hex.
CREATE MACRO _excerpt(text, low, high) AS decode(unhex(regexp_extract(
    hex(encode(text)[greatest(low, 0) + 1 : high]),
    '^(?:[89AB].)*((?:[0-7].|[CD]...|E.....|F.......)*)', 1
)));
