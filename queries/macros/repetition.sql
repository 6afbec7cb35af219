-- How many of a list's n-grams occurred in it before.
CREATE MACRO _repeats(pieces, n) AS greatest(len(pieces) - n + 1, 0) - list_unique(list_transform(
    list_zip(pieces, pieces[2:], pieces[least(n, 3):], pieces[n:], true), lambda gram: hash(gram)
));

-- As Python's str.split. A match for each word is slower.
CREATE MACRO _split_at_spaces(text) AS list_filter(
    string_split(regexp_replace(text, '[\t-\r\x1C-\x1F\x85]|[^ \PZ]', ' ', 'g'), ' '), lambda w: w <> ''
);

CREATE MACRO _repetition(chosen, field, cluster_field, only_generated) AS TABLE
WITH texts AS (
    SELECT run, doc, NULL::INTEGER AS pos, tokens AS size,
        list_transform(_split_at_spaces(text), lambda w: hash(w)) AS pieces
    FROM _documents WHERE _selected(run, chosen) AND generated >= only_generated AND tokens > 0
),
counted AS (
    SELECT run, doc, pos, size, len(pieces) AS length,
        _repeats(pieces, 2) AS r2, _repeats(pieces, 3) AS r3, _repeats(pieces, 4) AS r4
    FROM texts
),
clusters AS (
    SELECT run, subset, in_blocks, warning, unit, count(*) AS n, sum(size) AS size,
        sum(r2) AS r2, sum(greatest(length - 1, 0)) AS n2, sum(r3) AS r3, sum(greatest(length - 2, 0)) AS n3,
        sum(r4) AS r4, sum(greatest(length - 3, 0)) AS n4
    FROM _by_prompt('counted', chosen, field, cluster_field, only_generated := only_generated) GROUP BY ALL
),
left_out AS (
    SELECT *, (1 - _without(sum(r2) OVER w, r2, sum(n2) OVER w, n2))
        * (1 - _without(sum(r3) OVER w, r3, sum(n3) OVER w, n3))
        * (1 - _without(sum(r4) OVER w, r4, sum(n4) OVER w, n4)) AS rest
    FROM clusters WINDOW w AS (PARTITION BY run, subset)
),
estimates AS (
    SELECT run, subset, in_blocks, warning, sum(n)::BIGINT AS documents, sum(size)::BIGINT AS tokens,
        _ratio(r2, n2) AS two, _ratio(r3, n3) AS three, _ratio(r4, n4) AS four,
        _jackknife((1 - sum(r2) / sum(n2)) * (1 - sum(r3) / sum(n3)) * (1 - sum(r4) / sum(n4)), list(rest)) AS varied
    FROM left_out GROUP BY run, subset, in_blocks, warning
)
SELECT run, documents, tokens, unnest(_main(varied, 'diversity')), unnest(_further(two, 'rep2')),
    unnest(_further(three, 'rep3')), unnest(_further(four, 'rep4')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset;
