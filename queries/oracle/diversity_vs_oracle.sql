-- Question: Does the oracle choose among fewer tokens than the model does?
-- Grain: run, oracle and order
-- Reading: diversity and oracle_diversity are the two models' effective numbers of next tokens, as
--   in hill_numbers. Each is a geometric mean over the same positions. diff is the logarithm of the
--   oracle's number divided by the model's, so a negative diff means that the oracle is less
--   diverse. At order 1, diff is the difference in entropy.
-- Formula: diff is the mean of ln D(q) − ln D(p), where D is the Hill number.
-- Needs: an oracle (rows in pairs)
-- Output columns: run, oracle_run, hill_order, tokens, diversity, oracle_diversity, diff ± se,
--   in_blocks, warning, subset
-- Row keys: hill_order
-- Subtracted too: diversity, oracle_diversity
-- Table: run, oracle_run, subset, hill_order, tokens, diversity, oracle_diversity, diff, ci_low,
--   ci_high
-- Chart: y=diff y_label="ln (oracle's / model's Hill number)" x=hill_order x_label=order null=0
-- Section: 10.3 Better models
WITH clusters AS ( -- the logs of the Hill numbers
    SELECT stratum, cluster_id, count(*) AS n, unnest(range(5)) AS number, unnest([
        {hill_order: '1/2', p: sum(2 * ln(power_half)), q: sum(2 * ln(oracle_power_half))},
        {hill_order: '1', p: sum(entropy), q: sum(oracle_entropy)},
        {hill_order: '2', p: -sum(ln(simpson)), q: -sum(ln(oracle_simpson))},
        {hill_order: '3', p: -sum(ln(power3)) / 2, q: -sum(ln(oracle_power3)) / 2},
        {hill_order: 'inf', p: -sum(ln(top1_mass)), q: -sum(ln(oracle_top1_mass))}
    ], recursive := true)
    FROM sliced('pairs', tests_model := false)
    WHERE entropy IS NOT NULL AND oracle_entropy IS NOT NULL GROUP BY stratum, cluster_id
)
SELECT stratum, hill_order, sum(n)::BIGINT AS tokens, exp(sum(p) / sum(n)) AS diversity,
    exp(sum(q) / sum(n)) AS oracle_diversity, estimate(q - p, n) AS diff
FROM clusters GROUP BY stratum, number, hill_order ORDER BY stratum, number
