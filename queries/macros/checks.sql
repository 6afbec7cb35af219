-- Checks of parameters, and warnings.

CREATE MACRO _require(condition, message) AS CASE WHEN condition THEN true ELSE error(message) END;

CREATE MACRO _require_count(value, name, most) AS _require(
    value::DOUBLE BETWEEN 1 AND most AND value::DOUBLE = floor(value::DOUBLE),
    name || ' must be a whole number from 1 to ' || most || '.'
);

-- A table of one row. Unlike a condition, it is checked even where an analysis finds no rows.
CREATE MACRO _one_of(value, name, choices) AS TABLE
FROM range(_require(
    value IS NULL OR list_contains(choices, value::VARCHAR),
    name || ' must be one of ' || list_aggregate(choices, 'string_agg', ', ') || '.'
)::INTEGER);

CREATE MACRO _warnings(one, other) AS nullif(concat_ws(' ', one, other), '');
