-- Question: Is the model a smoothed oracle, or a disordered one?
-- Grain: run and oracle
-- Reading: Seen from the uniform distribution, scale is the model's length over the oracle's and
--   cosine is the angle between them. Pure mixing has cosine 1 and mixing 1 − scale. Disorder
--   lowers the cosine and inflates mixing, which real mixing keeps under its ceiling, V · min p.
-- Needs: an oracle
-- Table: run, oracle_run, scale, cosine, mixing, ci_low, ci_high, ceiling_median
CREATE MACRO smoothing(runs := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, sum(simpson - 1 / support_size) AS pp,
        sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq
    FROM _pairs WHERE _selected(run, runs) GROUP BY run, oracle_run, cluster
),
left_out AS (
    SELECT *, sum(pp) OVER w - pp AS pp_rest, sum(qq) OVER w - qq AS qq_rest,
        sum(pq) OVER w - pq AS pq_rest
    FROM clusters WINDOW w AS (PARTITION BY run, oracle_run)
),
estimates AS (
    SELECT run, oracle_run, _ratio(qq - pq, qq) AS fit,
        _jackknife(sqrt(abs(sum(pp) / sum(qq))), list(sqrt(abs(pp_rest / qq_rest)))) AS size,
        _jackknife(sum(pq) / sqrt(abs(sum(pp) * sum(qq))), list(pq_rest / sqrt(abs(pp_rest * qq_rest))))
            AS angle
    FROM left_out GROUP BY run, oracle_run
),
ceilings AS (
    SELECT run, oracle_run, exp(min(room)) AS ceiling_min, exp(median(room::FLOAT)) AS ceiling_median
    FROM (SELECT *, ln(support_size) + min_logprob AS room FROM _pairs WHERE _selected(run, runs))
    GROUP BY run, oracle_run
)
SELECT run, oracle_run, tokens,
    size.value AS scale, size.se AS scale_se,
    size.ci_low AS scale_ci_low, size.ci_high AS scale_ci_high,
    angle.value AS cosine, angle.se AS cosine_se,
    angle.ci_low AS cosine_ci_low, angle.ci_high AS cosine_ci_high,
    fit.value AS mixing, fit.se, fit.ci_low, fit.ci_high, ceiling_min, ceiling_median, in_blocks, warning
FROM estimates JOIN ceilings USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
ORDER BY run, oracle_run;
