-- Question: At what probabilities does the model make its mistakes?
-- Grain: run, oracle and decade of the model's probability
-- Reading: model_mass and oracle_mass are what each gives to the tokens in a decade, and gap is
--   the first less the second. mistake_share is the part of model_mass on tokens with p > c · q.
--   It can be large where the gap is 0, since errors in both directions cancel.
--   impossible_share is the part on tokens to which the oracle gives exactly 0.
-- Formula: Over the tokens whose p is in the decade: gap is the mean of Σ (p − q), and
--   mistake_share is Σ p where p > c · q, over Σ p.
-- Note: gap is model_mass − oracle_mass: above 0, the model puts more mass there than its oracle.
-- Needs: an oracle (rows in pairs)
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, oracle_run, subset, prob_low, prob_high, model_mass, oracle_mass, gap, ci_low,
--   ci_high, mistake_share
-- Chart: y=gap y_label="(model − oracle mass) / their mean" null=0
--   per="(model_mass + oracle_mass) / 2" x="prob_high / sqrt(10)" x_label="the model's probability"
--   x_scale=log
-- Chart: y=mistake_share y_label="share of that mass on mistakes" x="prob_high / sqrt(10)"
--   x_label="the model's probability" x_scale=log
-- Section: 13.2 The safe zone
CREATE MACRO mistakes_by_probability(runs := NULL, c := 10, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH clusters AS (
    SELECT stratum, n, unnest(range(10)) AS d, unnest(model_mass) AS p, unnest(oracle_mass) AS q, unnest(mistake_mass) AS mistaken,
        unnest(impossible_mass) AS ruled_out
    FROM _mass_by_decade(runs, c, "by", cluster, "where")
),
estimates AS (
    SELECT stratum, d, sum(n)::BIGINT AS tokens, sum(p) / sum(n) AS model_mass, sum(q) / sum(n) AS oracle_mass,
        sum(mistaken) / sum(n) AS mistake_mass, _share_gap(p - q, n) AS excess, _share(mistaken, p) AS wrong,
        _share(ruled_out, p) AS never
    FROM clusters GROUP BY stratum, d HAVING sum(p + q) > 0
)
SELECT stratum.run, stratum.partner AS oracle_run, _decade_low(d, 9) AS prob_low, _decade_high(d) AS prob_high,
    tokens, model_mass, oracle_mass, excess.value AS gap, excess.se, excess.ci_low, excess.ci_high, mistake_mass,
    wrong.value AS mistake_share, wrong.se AS mistake_share_se,
    wrong.ci_low AS mistake_share_ci_low, wrong.ci_high AS mistake_share_ci_high,
    stratum.in_blocks, warning, stratum.subset, never.value AS impossible_share, never.se AS impossible_share_se,
    never.ci_low AS impossible_share_ci_low, never.ci_high AS impossible_share_ci_high
FROM _with_doubts('estimates', runs) ORDER BY stratum, d;
