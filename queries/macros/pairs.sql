-- What the analyses of a model and its oracle share.

-- Judged on the whole run: in a subset, the better model can lose by chance or by selection.
CREATE MACRO _oracles(chosen) AS TABLE
SELECT run, oracle_run,
    CASE WHEN avg(oracle_gold_logprob) < avg(gold_logprob) THEN format(
        'the oracle {} is worse than {} (loss {:.4f} against {:.4f}), so it is no guide to the truth.',
        oracle_run, run, -avg(oracle_gold_logprob), -avg(gold_logprob)
    ) END AS doubt
FROM _pairs WHERE _selected(run, chosen) GROUP BY run, oracle_run;

CREATE MACRO _for_ratio(ratio, at_4, at_10, at_100) AS CASE
    WHEN ratio = 4 THEN at_4 WHEN ratio = 10 THEN at_10 WHEN ratio = 100 THEN at_100
    ELSE error('c must be 4, 10 or 100.')
END;

CREATE MACRO _decade_sums(masses) AS [
    sum(masses[1]), sum(masses[2]), sum(masses[3]), sum(masses[4]), sum(masses[5]),
    sum(masses[6]), sum(masses[7]), sum(masses[8]), sum(masses[9]), sum(masses[10])
];

CREATE MACRO _mass_by_decade(chosen, ratio, field, cluster_field) AS TABLE
SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(model_mass_by_decade[1]) AS n,
    _decade_sums(model_mass_by_decade) AS model_mass,
    _decade_sums(oracle_mass_by_decade) AS oracle_mass,
    _decade_sums(mistakes) AS mistake_mass
FROM (
    SELECT *, _for_ratio(
        ratio, mistake_mass_by_decade_c4, mistake_mass_by_decade, mistake_mass_by_decade_c100
    ) AS mistakes
    FROM sliced('pairs', chosen, field, cluster_field, false)
)
GROUP BY run, oracle_run, _cell;

-- The share of the model's mass that is mistakes: under `tail`, less that above 0.01.
CREATE MACRO _mistake_contrast(chosen, ratio, tail, field, cluster_field) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, subset, in_blocks, warning, n,
        list_sum(mistake_mass[1 - round(log10(tail))::INTEGER :]) AS a,
        list_sum(model_mass[1 - round(log10(tail))::INTEGER :]) AS b,
        list_sum(mistake_mass[:2]) AS x, list_sum(model_mass[:2]) AS y
    FROM _mass_by_decade(chosen, ratio, field, cluster_field)
),
left_out AS (
    SELECT *, (sum(a) OVER w - a) / (sum(b) OVER w - b) - (sum(x) OVER w - x) / (sum(y) OVER w - y) AS rest
    FROM clusters WHERE n > 0 WINDOW w AS (PARTITION BY run, oracle_run, subset)
)
SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
    _jackknife(sum(a) / sum(b) - sum(x) / sum(y), list(rest)) AS contrast
FROM left_out GROUP BY ALL;

-- Each model's paired gain in safe mass over the next worse model with the same oracle. Which one
-- that is, is settled on all that they share, so that every subset compares the same two.
CREATE MACRO _safe_zone_growth(chosen, ratio, field, cluster_field) AS TABLE
WITH blocks AS (
    SELECT run, oracle_run, doc, min(t.pos) AS pos, max(t.pos) AS last_pos, count(*) AS n,
        sum(_for_ratio(ratio, safe_mass_c4, safe_mass, safe_mass_c100)) AS safe,
        -sum(gold_logprob) AS loss
    FROM _pairs t WHERE _selected(run, chosen) AND safe_mass IS NOT NULL
    -- A built-in class differs from token to token.
    GROUP BY run, oracle_run, doc,
        CASE WHEN _class_named(field) IS NULL THEN _block_cluster(doc, t.pos) ELSE t.pos END
),
paired AS (
    SELECT a.run, b.run AS versus, oracle_run, doc, pos, pos AS _place, n,
        a.safe - b.safe AS gain, b.loss - a.loss AS lead, [a.run, b.run, oracle_run] AS _whole,
        _few_documents(count(DISTINCT doc) OVER (PARTITION BY a.run, b.run, oracle_run)) AS few
    FROM blocks a JOIN blocks b USING (oracle_run, doc, pos, last_pos, n)
    WHERE a.run <> b.run
),
next_worse AS (
    SELECT run, oracle_run, versus FROM paired GROUP BY run, oracle_run, versus HAVING sum(lead) > 0
    QUALIFY row_number() OVER (PARTITION BY run, oracle_run ORDER BY sum(lead) / sum(n), versus) = 1
),
neighbours AS (FROM paired SEMI JOIN next_worse USING (run, oracle_run, versus)),
clusters AS (
    SELECT run, oracle_run, versus, subset, in_blocks, warning, cluster_id, sum(n) AS n, sum(gain) AS gain
    FROM _sliced_comparison('neighbours', chosen, field, cluster_field) GROUP BY ALL
)
SELECT run, oracle_run, versus, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
    _ratio(gain, n) AS growth
FROM clusters GROUP BY ALL;

-- The logs of the Hill numbers, summed over a cluster, and their orders.
CREATE MACRO _log_diversities(power_half, entropy, simpson, power3, top1_mass) AS
    [sum(2 * ln(power_half)), sum(entropy), -sum(ln(simpson)), -sum(ln(power3)) / 2, -sum(ln(top1_mass))];
CREATE MACRO _hill_orders() AS ['1/2', '1', '2', '3', 'inf'];
