-- Question: Does the model just move mass from the oracle's likely tokens to its unlikely ones?
-- Grain: run and oracle
-- Reading: crossover is the share of the total variation that one threshold on q explains, and is
--   1 for a true crossover. Noise raises it too, but raises crossover_reverse as much, so the
--   evidence is in diff, the first less the second. order_kept is the share of pairs among the
--   oracle's top ten tokens that the model orders alike.
-- Formula: crossover is the largest Σ (q − p) over the tokens with q above some threshold, over the
--   total variation. Both are summed over positions first.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, crossover, crossover_reverse, diff, ci_low, ci_high, order_kept
-- Chart: y=crossover control=crossover_reverse control_label="roles swapped" null=1
-- Chart: y=order_kept y_label="order kept in the top ten" null=1
-- Section: 11 Crossover
CREATE MACRO crossover(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, count(*) AS n, sum(tv) AS tv, sum(order_kept) AS kept, count(order_kept) AS orders,
        sum(crossover_mass) AS forward, sum(crossover_mass_reverse) AS backward
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE tv IS NOT NULL
    GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, _share(forward, tv) AS down, _share(backward, tv) AS up,
        _share_gap(forward - backward, tv) AS paired, _share(kept, orders) AS ordered
    FROM clusters GROUP BY stratum
)
SELECT stratum.run, stratum.partner AS oracle_run, tokens,
    down.value AS crossover, down.se AS crossover_se,
    down.ci_low AS crossover_ci_low, down.ci_high AS crossover_ci_high,
    up.value AS crossover_reverse, up.se AS crossover_reverse_se,
    up.ci_low AS crossover_reverse_ci_low, up.ci_high AS crossover_reverse_ci_high,
    paired.value AS diff, paired.se, paired.ci_low, paired.ci_high,
    ordered.value AS order_kept, ordered.se AS order_kept_se,
    ordered.ci_low AS order_kept_ci_low, ordered.ci_high AS order_kept_ci_high,
    stratum.in_blocks, warning, stratum.subset
FROM _with_doubts('estimates', runs) ORDER BY stratum;
