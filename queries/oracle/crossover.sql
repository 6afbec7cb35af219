-- Question: Does the model just move mass from the oracle's likely tokens to its unlikely ones?
-- Grain: run and oracle
-- Reading: crossover is the share of the total variation that one threshold on q explains, and is
--   1 for a true crossover. Noise raises it too, but raises crossover_reverse as much, so the
--   evidence is in diff, the first less the second. order_kept is the share of pairs among the
--   oracle's top ten tokens that the model orders alike.
-- Needs: an oracle
-- Table: run, oracle_run, crossover, crossover_reverse, diff, ci_low, ci_high, order_kept
CREATE MACRO crossover(runs := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, count(*) AS n, sum(tv) AS tv, sum(order_kept) AS kept,
        sum(crossover_mass) AS forward, sum(crossover_mass_reverse) AS backward
    FROM _pairs WHERE _selected(run, runs) GROUP BY run, oracle_run, cluster
),
estimates AS (
    SELECT run, oracle_run, _ratio(forward, tv) AS down, _ratio(backward, tv) AS up,
        _ratio(forward - backward, tv) AS paired, _ratio(kept, n) AS ordered
    FROM clusters GROUP BY run, oracle_run
)
SELECT run, oracle_run, tokens,
    down.value AS crossover, down.se AS crossover_se,
    down.ci_low AS crossover_ci_low, down.ci_high AS crossover_ci_high,
    up.value AS crossover_reverse, up.se AS crossover_reverse_se,
    up.ci_low AS crossover_reverse_ci_low, up.ci_high AS crossover_reverse_ci_high,
    paired.value AS diff, paired.se, paired.ci_low, paired.ci_high,
    ordered.value AS order_kept, ordered.se AS order_kept_se,
    ordered.ci_low AS order_kept_ci_low, ordered.ci_high AS order_kept_ci_high,
    in_blocks, warning
FROM estimates JOIN _oracles(runs) USING (run, oracle_run) ORDER BY run, oracle_run;
