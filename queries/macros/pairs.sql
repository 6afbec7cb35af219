-- What the analyses of a model and its oracle share.

CREATE MACRO _oracles(chosen) AS TABLE
SELECT run, oracle_run, count(*) AS tokens, any_value(in_blocks) AS in_blocks,
    CASE WHEN sum(oracle_gold_logprob) < sum(gold_logprob) THEN format(
        'the oracle {} is worse than {} (loss {:.4f} against {:.4f}), so it is no guide to the truth.',
        oracle_run, run, -avg(oracle_gold_logprob), -avg(gold_logprob)
    ) END AS warning
FROM _pairs WHERE _selected(run, chosen) GROUP BY run, oracle_run;

CREATE MACRO _for_ratio(ratio, at_4, at_10, at_100) AS CASE
    WHEN ratio = 4 THEN at_4 WHEN ratio = 10 THEN at_10 WHEN ratio = 100 THEN at_100
    ELSE error('c must be 4, 10 or 100.')
END;

CREATE MACRO _decade_sums(masses) AS [
    sum(masses[1]), sum(masses[2]), sum(masses[3]), sum(masses[4]), sum(masses[5]),
    sum(masses[6]), sum(masses[7]), sum(masses[8]), sum(masses[9]), sum(masses[10])
];

CREATE MACRO _mass_by_decade(chosen, ratio) AS TABLE
SELECT run, oracle_run, cluster, count(*) AS n,
    _decade_sums(model_mass_by_decade) AS model_mass,
    _decade_sums(oracle_mass_by_decade) AS oracle_mass,
    _decade_sums(mistakes) AS mistake_mass
FROM (
    SELECT *, _for_ratio(
        ratio, mistake_mass_by_decade_c4, mistake_mass_by_decade, mistake_mass_by_decade_c100
    ) AS mistakes
    FROM _pairs WHERE _selected(run, chosen)
)
GROUP BY run, oracle_run, cluster;

-- The share of the model's mass that is mistakes: under `tail`, less that above 0.01.
CREATE MACRO _mistake_contrast(chosen, ratio, tail) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run,
        list_sum(mistake_mass[1 - round(log10(tail))::INTEGER :]) AS a,
        list_sum(model_mass[1 - round(log10(tail))::INTEGER :]) AS b,
        list_sum(mistake_mass[:2]) AS x, list_sum(model_mass[:2]) AS y
    FROM _mass_by_decade(chosen, ratio)
),
left_out AS (
    SELECT *, (sum(a) OVER w - a) / (sum(b) OVER w - b) - (sum(x) OVER w - x) / (sum(y) OVER w - y) AS rest
    FROM clusters WINDOW w AS (PARTITION BY run, oracle_run)
)
SELECT run, oracle_run, _jackknife(sum(a) / sum(b) - sum(x) / sum(y), list(rest)) AS contrast
FROM left_out GROUP BY run, oracle_run;

-- Each model's paired gain in safe mass over the next worse model with the same oracle.
CREATE MACRO _safe_zone_growth(chosen, ratio) AS TABLE
WITH blocks AS (
    SELECT run, oracle_run, doc, min(pos) AS first_pos, max(pos) AS last_pos, count(*) AS n,
        sum(_for_ratio(ratio, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe,
        -sum(gold_logprob) AS loss
    FROM _pairs WHERE _selected(run, chosen) GROUP BY run, oracle_run, doc, _block_cluster(doc, pos)
),
paired AS (
    SELECT a.run, b.run AS versus, oracle_run, doc, first_pos, n,
        a.safe - b.safe AS gain, b.loss - a.loss AS lead,
        _few_documents(count(DISTINCT doc) OVER (PARTITION BY a.run, b.run, oracle_run)) AS few
    FROM blocks a JOIN blocks b USING (oracle_run, doc, first_pos, last_pos, n)
    WHERE a.run <> b.run
),
clusters AS (
    SELECT run, versus, oracle_run, sum(n) AS n, sum(gain) AS gain, sum(lead) AS lead
    FROM paired
    GROUP BY run, versus, oracle_run,
        CASE WHEN few THEN _block_cluster(doc, first_pos) ELSE _document_cluster(doc) END
)
SELECT run, oracle_run, versus, sum(n)::BIGINT AS growth_tokens, _ratio(gain, n) AS growth
FROM clusters GROUP BY run, oracle_run, versus HAVING sum(lead) > 0
QUALIFY row_number() OVER (PARTITION BY run, oracle_run ORDER BY sum(lead) / sum(n), versus) = 1;

-- The logs of the Hill numbers, summed over a cluster, and their orders.
CREATE MACRO _log_diversities(power_half, entropy, simpson, power3, top1_mass) AS
    [sum(2 * ln(power_half)), sum(entropy), -sum(ln(simpson)), -sum(ln(power3)) / 2, -sum(ln(top1_mass))];
CREATE MACRO _hill_orders() AS ['1/2', '1', '2', '3', 'inf'];
