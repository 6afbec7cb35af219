-- Question: Is the model a smoothed oracle, or a disordered one?
-- Grain: run and oracle
-- Reading: Seen from the uniform distribution, scale is the model's length over the oracle's and
--   cosine is the angle between them. Pure mixing has cosine 1 and mixing 1 − scale. Disorder
--   lowers the cosine and inflates mixing, which real mixing keeps under its ceiling, V · min p.
-- Formula: With a = p − u and b = q − u for the uniform u: scale is |a| / |b|, cosine is a·b / (|a|
--   |b|), and mixing is 1 − a·b / |b|².
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, scale, cosine, mixing, ci_low, ci_high, ceiling_median
-- Chart: y=scale null=1
-- Chart: y=cosine null=1
-- Chart: y=mixing y_label="mixing, λ" control=ceiling_median control_label="median ceiling" null=0
-- Section: 12 Smoothing or disorder
CREATE MACRO smoothing(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH known AS NOT MATERIALIZED (
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE dot IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(simpson - 1 / support_size) AS pp,
        sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq
    FROM known GROUP BY stratum, cluster_id
),
fits AS (
    SELECT stratum, _overall(n, left_out)::BIGINT AS tokens, _unbounded(_jackknife(1 - pq / nullif(qq, 0), left_out)) AS fit,
        _at_least(_jackknife(sqrt(abs(pp / nullif(qq, 0))), left_out), 0) AS size,
        _within(_jackknife(pq / nullif(sqrt(abs(pp * qq)), 0), left_out), -1, 1) AS angle
    FROM _leaving_out('clusters', 'stratum') GROUP BY stratum
),
estimates AS (FROM fits JOIN _ceilings('known') USING (stratum))
SELECT stratum.run, stratum.partner AS oracle_run, tokens,
    size.value AS scale, size.se AS scale_se, size.ci_low AS scale_ci_low, size.ci_high AS scale_ci_high,
    angle.value AS cosine, angle.se AS cosine_se, angle.ci_low AS cosine_ci_low, angle.ci_high AS cosine_ci_high,
    fit.value AS mixing, fit.se, fit.ci_low, fit.ci_high, ceiling_min, ceiling_median,
    stratum.in_blocks, _warnings(warning, thinned) AS warning, stratum.subset
FROM _with_doubts('estimates', runs) ORDER BY stratum;
