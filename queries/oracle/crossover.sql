-- Question: Does the model just move mass from the oracle's likely tokens to its unlikely ones?
-- Grain: run and oracle
-- Reading: crossover is the share of the total variation that one threshold on q explains, and is
--   1 for a true crossover. Noise raises it too, but raises crossover_reverse as much, so the
--   evidence is in diff, the first less the second. order_kept is the share of pairs among the
--   oracle's top ten tokens that the model orders alike.
-- Needs: an oracle (rows in pairs)
-- Table: run, oracle_run, crossover, crossover_reverse, diff, ci_low, ci_high, order_kept
-- Chart: y=crossover control=crossover_reverse control_label="roles swapped" null=1
-- Chart: y=order_kept y_label="order kept in the top ten" null=1
-- Section: 11 Crossover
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
SELECT run, oracle_run, tokens, unnest(_further(down, 'crossover')),
    unnest(_further(up, 'crossover_reverse')), unnest(_main(paired, 'diff')),
    unnest(_further(ordered, 'order_kept')), in_blocks, warning
FROM estimates JOIN _oracles(runs) USING (run, oracle_run) ORDER BY run, oracle_run;
