-- A hash for each run of n items in a list.
CREATE MACRO _grams(items, n) AS list_transform(
    list_zip(items, items[2:], items[least(n, 3):], items[n:], true), lambda _gram: hash(_gram)
);

-- As Python's str.split. A match for each word is slower.
CREATE MACRO _split_at_spaces(text) AS list_filter(
    string_split(regexp_replace(text, '[\t-\r\x1C-\x1F\x85]|[^ \PZ]', ' ', 'g'), ' '), lambda w: w <> ''
);

CREATE MACRO _repeated(new, n, left_out) AS
    _if_enough(_within(_jackknife(1 - new / n, left_out), 0, 1), _overall(n - new, left_out));

-- Only scored text counts, so in a conversation the assistant's turns. `source` has sliced tokens.
-- No run of words reaches over a gap in them, but it may repeat one from before the gap.
CREATE MACRO _repetition(source, chosen, may_have_gaps, only_generated := false) AS TABLE
WITH _by_turn AS NOT MATERIALIZED (SELECT *, turn AS stretch FROM query_table(source)),
_by_gap AS NOT MATERIALIZED (
    SELECT *, (turn, pos - row_number() OVER (PARTITION BY stratum, doc ORDER BY pos)) AS stretch FROM query_table(source)
),
_stretches AS (
    SELECT stratum, doc, min(cluster_id) AS cluster_id, count(*) AS size, min(byte_start) AS low, max(byte_end) AS high,
        count(turn) > 0 AS in_turn
    FROM query_table(if(may_have_gaps, '_by_gap', '_by_turn')) GROUP BY stratum, doc, stretch
),
_words AS (
    SELECT stratum, s.doc, cluster_id, size, list_transform(
        _split_at_spaces(if(size = all_rows AND NOT in_turn, text, _excerpt(text, low, high))), lambda _w: hash(_w)
    ) AS items
    FROM (FROM _documents WHERE _selected(run, chosen) AND generated >= only_generated) d
    JOIN _stretches s ON d.run = stratum.run AND d.doc = s.doc
),
_documents_grams AS (
    SELECT stratum, min(cluster_id) AS cluster_id, sum(size) AS size, flatten(list(_grams(items, 2))) AS twos,
        flatten(list(_grams(items, 3))) AS threes, flatten(list(_grams(items, 4))) AS fours
    FROM _words GROUP BY stratum, doc
),
_clusters AS (
    SELECT stratum, cluster_id, count(*) AS documents, sum(size) AS size,
        sum(len(twos)) AS n2, sum(list_unique(twos)) AS new2, sum(len(threes)) AS n3, sum(list_unique(threes)) AS new3,
        sum(len(fours)) AS n4, sum(list_unique(fours)) AS new4
    FROM _documents_grams GROUP BY stratum, cluster_id
)
SELECT stratum, _overall(documents, left_out)::BIGINT AS documents, _overall(size, left_out)::BIGINT AS tokens,
    _if_enough(_within(_jackknife(new2 / n2 * new3 / n3 * new4 / n4, left_out), 0, 1), _overall(n2 - new2, left_out)) AS diversity,
    _repeated(new2, n2, left_out) AS rep2, _repeated(new3, n3, left_out) AS rep3, _repeated(new4, n4, left_out) AS rep4
FROM _leaving_out('_clusters', 'stratum') GROUP BY stratum;
