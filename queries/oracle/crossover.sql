-- Question: Does the model only move mass from likely tokens to unlikely ones?
-- Grain: run and oracle
-- Reading: A model crosses over its oracle if it gives less to every token that the oracle finds
--   likely, and more to every other token. Flattening a distribution does that. crossover is the
--   share of the difference between the two models that fits this pattern, so it is 1 for a true
--   crossover. Random noise raises it too, but raises crossover_reverse just as much, which is the
--   same figure with the models swapped. So the evidence is in diff, the first minus the second.
--   order_kept is the share of pairs among the oracle's top ten tokens that the model puts in the
--   same order.
-- Formula: At each position, take the largest Σ (q − p) over the tokens whose q is above some
--   threshold. crossover is the sum of that over positions, divided by the sum of the total
--   variation.
-- Needs: an oracle (rows in pairs)
-- Output columns: run, oracle_run, tokens, crossover ±, crossover_reverse ±, diff ± se,
--   order_kept ±, in_blocks, warning, subset
-- Table: run, oracle_run, subset, crossover, crossover_reverse, diff, ci_low, ci_high, order_kept
-- Chart: y=crossover control=crossover_reverse control_label="roles swapped" null=1
-- Chart: y=order_kept y_label="order kept in the top ten" null=1
-- Section: 11 Crossover
WITH clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(tv) AS tv,
        sum(crossover_mass) AS forward, sum(crossover_mass_reverse) AS backward,
        sum(order_kept) AS kept, count(order_kept) AS orders
    FROM sliced('pairs', tests_model := false) WHERE tv IS NOT NULL GROUP BY ALL
)
SELECT stratum, sum(n)::BIGINT AS tokens, share(forward, tv) AS crossover,
    share(backward, tv) AS crossover_reverse, estimate(forward - backward, tv, -1, 1) AS diff,
    share(kept, orders) AS order_kept
FROM clusters GROUP BY stratum ORDER BY stratum
