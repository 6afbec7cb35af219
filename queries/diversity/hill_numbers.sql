-- Question: Among how many tokens, in effect, is the model choosing?
-- Grain: run and order
-- Reading: diversity is the geometric mean over positions of the Hill number. Low orders count
--   the tail and high ones only the head. mean_diversity is the arithmetic mean, which a few
--   open-ended positions dominate.
-- Table: run, subset, hill_order, tokens, diversity, ci_low, ci_high, mean_diversity
-- Chart: y=diversity y_label="Hill number" y_scale=log x=hill_order x_label=order
-- Section: 3.1 Diversity
CREATE MACRO hill_numbers(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        unnest(_hill_orders()) AS hill_order,
        unnest(_log_diversities(power_half, entropy, simpson, power3, top1_mass)) AS logs,
        unnest([
            sum(power_half * power_half), sum(exp(entropy)), sum(1 / simpson),
            sum(1 / sqrt(power3)), sum(1 / top1_mass)
        ]) AS total
    FROM sliced('tokens', runs, "by", cluster, false) WHERE entropy IS NOT NULL
    GROUP BY run, _cell
),
estimates AS (
    SELECT run, subset, in_blocks, warning, hill_order, sum(n)::BIGINT AS tokens,
        _ratio(logs, n) AS logged, _ratio(total, n) AS plain
    FROM clusters GROUP BY ALL
)
SELECT run, hill_order, tokens, unnest(_main(_exp(logged), 'diversity')),
    unnest(_further(plain, 'mean_diversity')), in_blocks, warning, subset
FROM estimates ORDER BY run, subset, list_position(_hill_orders(), hill_order);
