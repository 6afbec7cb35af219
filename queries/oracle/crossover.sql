-- Question: Does the model just move mass from the oracle's likely tokens to its unlikely ones?
-- Grain: run and oracle
-- Reading: crossover is the share of the total variation that one threshold on q explains, and is
--   1 for a true crossover. Noise raises it too, but raises crossover_reverse as much, so the
--   evidence is in diff, the first less the second. order_kept is the share of pairs among the
--   oracle's top ten tokens that the model orders alike.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, subset, crossover, crossover_reverse, diff, ci_low, ci_high, order_kept
-- Chart: y=crossover control=crossover_reverse control_label="roles swapped" null=1
-- Chart: y=order_kept y_label="order kept in the top ten" null=1
-- Section: 11 Crossover
CREATE MACRO crossover(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, sum(tv) AS tv,
        sum(order_kept) AS kept, count(order_kept) AS orders,
        sum(crossover_mass) AS forward, sum(crossover_mass_reverse) AS backward
    FROM sliced('pairs', runs, "by", cluster, false) WHERE tv IS NOT NULL
    GROUP BY run, oracle_run, _cell
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens,
        _ratio(forward, tv) AS down, _ratio(backward, tv) AS up,
        _ratio(forward - backward, tv) AS paired, _ratio(kept, orders) AS ordered
    FROM clusters GROUP BY ALL
)
SELECT run, oracle_run, tokens, unnest(_further(down, 'crossover')),
    unnest(_further(up, 'crossover_reverse')), unnest(_main(paired, 'diff')),
    unnest(_further(ordered, 'order_kept')), in_blocks,
    _warnings(doubt, warning) AS warning, subset
FROM estimates JOIN _oracles(runs) USING (run, oracle_run) ORDER BY run, oracle_run, subset;
