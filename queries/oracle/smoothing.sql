-- Question: Is the model a smoothed oracle, or a disordered one?
-- Grain: run and oracle
-- Reading: Seen from the uniform distribution, scale is the model's length over the oracle's and
--   cosine is the angle between them. Pure mixing has cosine 1 and mixing 1 − scale. Disorder
--   lowers the cosine and inflates mixing, which real mixing keeps under its ceiling, V · min p.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, scale, cosine, mixing, ci_low, ci_high, ceiling_median
-- Chart: y=scale null=1
-- Chart: y=cosine null=1
-- Chart: y=mixing y_label="mixing, λ" control=ceiling_median control_label="median ceiling" null=0
-- Section: 12 Smoothing or disorder
CREATE MACRO smoothing(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(simpson - 1 / support_size) AS pp,
        sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq
    FROM sliced('pairs', runs, "by", cluster, false) WHERE dot IS NOT NULL
    GROUP BY run, oracle_run, _cell
),
left_out AS (
    SELECT *, sum(pp) OVER w - pp AS pp_rest, sum(qq) OVER w - qq AS qq_rest,
        sum(pq) OVER w - pq AS pq_rest
    FROM clusters WINDOW w AS (PARTITION BY run, oracle_run, subset)
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(qq - pq, qq) AS fit,
        _jackknife(sqrt(abs(sum(pp) / sum(qq))), list(sqrt(abs(pp_rest / qq_rest)))) AS size,
        _jackknife(sum(pq) / sqrt(abs(sum(pp) * sum(qq))), list(pq_rest / sqrt(abs(pp_rest * qq_rest))))
            AS angle
    FROM left_out GROUP BY ALL
),
ceilings AS (
    SELECT run, oracle_run, subset AS its_subset, exp(min(room)) AS ceiling_min,
        exp(_median(room::FLOAT, doc, pos, output_rows)) AS ceiling_median, _percentile_warning(any_value(output_rows)) AS thinned
    FROM (SELECT *, ln(support_size) + min_logprob AS room FROM sliced('pairs', runs, "by", cluster, false))
    GROUP BY ALL
)
SELECT run, oracle_run, tokens, unnest(_further(size, 'scale')), unnest(_further(angle, 'cosine')),
    unnest(_main(fit, 'mixing')), ceiling_min, ceiling_median, in_blocks,
    _warnings(_warnings(doubt, warning), thinned) AS warning, subset
FROM estimates JOIN ceilings USING (run, oracle_run) JOIN _oracles(runs) USING (run, oracle_run)
WHERE subset IS NOT DISTINCT FROM its_subset ORDER BY run, oracle_run, subset;
