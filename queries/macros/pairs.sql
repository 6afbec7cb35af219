-- What the analyses of a model and its oracle share. The oracle's run is a stratum's partner.

-- Judged on the whole run: in a subset, the better model can lose by chance or by selection.
-- A model likes its own samples best, which says nothing against the oracle.
CREATE MACRO _oracles(chosen) AS TABLE
WITH _losses AS (
    SELECT run, oracle_run, -avg(gold_logprob) AS loss, -avg(oracle_gold_logprob) AS oracle_loss
    FROM _pairs WHERE _selected(run, chosen) GROUP BY run, oracle_run
)
SELECT run, oracle_run, CASE WHEN oracle_loss > loss AND role <> 'generated' THEN format(
    'the oracle {} is worse than {} (loss {:.4f} against {:.4f}), so it is no guide to the truth.',
    oracle_run, run, oracle_loss, loss
) END AS doubt
FROM _losses JOIN runs USING (run);

-- A table with a stratum, and that stratum's warnings together with any about its oracle.
CREATE MACRO _with_doubts(source, chosen) AS TABLE
SELECT e.*, doubt, _warnings(doubt, e.stratum.warning) AS warning
FROM query_table(source) e JOIN _oracles(chosen) o ON o.run = e.stratum.run AND o.oracle_run = e.stratum.partner;

CREATE MACRO _for_ratio(ratio, at_4, at_10, at_100) AS CASE ratio::VARCHAR
    WHEN '4' THEN at_4 WHEN '4.0' THEN at_4 WHEN '10' THEN at_10 WHEN '10.0' THEN at_10
    WHEN '100' THEN at_100 WHEN '100.0' THEN at_100 ELSE error('c must be 4, 10 or 100.')
END;

CREATE MACRO _decade_sums(masses) AS [
    sum(masses[1]), sum(masses[2]), sum(masses[3]), sum(masses[4]), sum(masses[5]),
    sum(masses[6]), sum(masses[7]), sum(masses[8]), sum(masses[9]), sum(masses[10])
];

CREATE MACRO _mass_by_decade(chosen, ratio, fields, cluster_field, condition) AS TABLE
SELECT stratum, cluster_id, count(model_mass_by_decade[1]) AS n, _decade_sums(model_mass_by_decade) AS model_mass,
    _decade_sums(oracle_mass_by_decade) AS oracle_mass, _decade_sums(mistakes) AS mistake_mass,
    _decade_sums(impossible_mass_by_decade) AS impossible_mass
FROM (
    SELECT *, _for_ratio(ratio, mistake_mass_by_decade_c4, mistake_mass_by_decade, mistake_mass_by_decade_c100) AS mistakes
    FROM sliced('pairs', chosen, fields, cluster_field, false, condition)
)
GROUP BY stratum, cluster_id;

-- The share of the model's mass that is mistakes: under `tail`, less that above 0.01.
CREATE MACRO _mistake_contrast(chosen, ratio, tail, fields, cluster_field, condition) AS TABLE
WITH clusters AS (
    SELECT stratum, cluster_id, n,
        list_sum(mistake_mass[1 - round(log10(tail))::INTEGER :]) AS tail_mistakes,
        list_sum(model_mass[1 - round(log10(tail))::INTEGER :]) AS tail_mass,
        list_sum(mistake_mass[:2]) AS head_mistakes, list_sum(model_mass[:2]) AS head_mass
    FROM _mass_by_decade(chosen, ratio, fields, cluster_field, condition) WHERE n > 0
)
SELECT stratum, _overall(n, left_out)::BIGINT AS tokens,
    _within(_jackknife(tail_mistakes / tail_mass - head_mistakes / head_mass, left_out), -1, 1) AS contrast
FROM _leaving_out('clusters', 'stratum') GROUP BY stratum;

-- Each model's paired gain in safe mass over the next worse model with the same oracle. Which one
-- that is, is settled on all that they share, so that every subset compares the same two.
CREATE MACRO _safe_zone_growth(chosen, ratio, fields, cluster_field, condition) AS TABLE
WITH known AS NOT MATERIALIZED (FROM _pairs WHERE _selected(run, chosen)),
-- Only oracles with two runs count. A document that one has only in part is matched token by token.
shared AS (
    SELECT oracle_run, doc, min(n) < max(n) OR _picks_tokens(fields, condition, bool_or(has_words)) AS by_token
    FROM (SELECT run, oracle_run, doc, has_words, count(*) AS n FROM known GROUP BY ALL)
    GROUP BY oracle_run, doc HAVING count(*) > 1
),
pieces AS (
    SELECT run, oracle_run, doc, min(t.pos) AS pos, max(t.pos) AS last_pos, count(*) AS n,
        sum(_for_ratio(ratio, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe, -sum(gold_logprob) AS loss
    FROM known t JOIN shared USING (oracle_run, doc) WHERE safe_mass IS NOT NULL
    GROUP BY run, oracle_run, doc, _piece(t.pos, by_token)
),
paired AS (
    SELECT a.run, b.run AS versus, oracle_run AS _partner, doc, pos, n, a.safe - b.safe AS gain, b.loss - a.loss AS lead
    FROM pieces a JOIN pieces b USING (oracle_run, doc, pos, last_pos, n) WHERE a.run <> b.run
),
next_worse AS (
    SELECT run, _partner, versus FROM paired GROUP BY run, _partner, versus HAVING sum(lead) > 0
    QUALIFY row_number() OVER (PARTITION BY run, _partner ORDER BY sum(lead) / sum(n), versus) = 1
),
neighbours AS (FROM paired SEMI JOIN next_worse USING (run, _partner, versus)),
clusters AS (
    SELECT stratum, versus, sum(n) AS n, sum(gain) AS gain
    FROM sliced('neighbours', chosen, fields, cluster_field, false, condition) GROUP BY stratum, versus, cluster_id
)
SELECT stratum, versus, sum(n)::BIGINT AS tokens, _share_gap(gain, n) AS growth FROM clusters GROUP BY stratum, versus;

-- The logs of the Hill numbers, summed over a cluster, and their orders.
CREATE MACRO _log_diversities(power_half, entropy, simpson, power3, top1_mass) AS
    [sum(2 * ln(power_half)), sum(entropy), -sum(ln(simpson)), -sum(ln(power3)) / 2, -sum(ln(top1_mass))];
CREATE MACRO _hill_orders() AS ['1/2', '1', '2', '3', 'inf'];

-- The sums of a list by decade, on each side of a power of ten. Slicing each row's list is far slower.
CREATE MACRO _decade_if(is_wanted, value) AS if(is_wanted, value::DOUBLE, 0);
CREATE MACRO _sum_over(decades, split) AS
    _decade_if(split < 2e-1, decades[1]) + _decade_if(split < 2e-2, decades[2]) + _decade_if(split < 2e-3, decades[3])
    + _decade_if(split < 2e-4, decades[4]) + _decade_if(split < 2e-5, decades[5]) + _decade_if(split < 2e-6, decades[6])
    + _decade_if(split < 2e-7, decades[7]) + _decade_if(split < 2e-8, decades[8]) + _decade_if(split < 2e-9, decades[9])
    + _decade_if(split < 2e-10, decades[10]);
CREATE MACRO _sum_under(decades, split) AS
    _decade_if(split > 2e-1, decades[1]) + _decade_if(split > 2e-2, decades[2]) + _decade_if(split > 2e-3, decades[3])
    + _decade_if(split > 2e-4, decades[4]) + _decade_if(split > 2e-5, decades[5]) + _decade_if(split > 2e-6, decades[6])
    + _decade_if(split > 2e-7, decades[7]) + _decade_if(split > 2e-8, decades[8]) + _decade_if(split > 2e-9, decades[9])
    + _decade_if(split > 2e-10, decades[10]);

-- p ln(p / q), for the masses on one side of a split.
CREATE MACRO _kl_term(p, q) AS CASE WHEN p <= 0 THEN 0 WHEN q <= 0 THEN 'inf'::DOUBLE ELSE p * ln(p / q) END;
