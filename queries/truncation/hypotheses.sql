-- Question: Which explanations of why truncation works does the data support?
-- Grain: run and hypothesis, and oracle where there are several
-- Reading: evidence names the estimate, which is signed so that positive supports. The verdict is
--   supported or refuted when the interval lies wholly on one side of 0, and otherwise undecided.
--   Uniform mixing is also refuted by an interval wholly above its ceiling. versus is the other
--   run that a row rests on.
-- Parameter tail: The probability under which the tail begins: a power of ten.
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, subset, hypothesis, verdict, estimate, ci_low, ci_high, evidence
-- Section: 15 The verdict
CREATE MACRO hypotheses(runs := NULL, tail := 1e-4, c := 10, "by" := NULL, cluster := NULL) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(gold_prob - simpson) AS gap, sum(gold_prob - 1 / support_size) AS room,
        count_if(gold_prob < tail) AS gold, count_if(sample_prob < tail) AS sampled,
        min(support_size * exp(min_logprob)) AS ceiling
    FROM sliced('tokens', runs, "by", cluster)
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL AND _require(
        tail BETWEEN 1e-9 AND 1e-2 AND abs(log10(tail) - round(log10(tail))) < 1e-9,
        'tail must be a power of ten from 1e-9 to 0.01.'
    ) AND _for_ratio(c, true, true, true)
    GROUP BY run, _cell
),
alone AS (
    SELECT run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling,
        sum(gold + sampled) AS events, _ratio(gap, n) AS smoothed, _ratio(gap, room) AS mixing,
        _ratio(sampled - gold, n) AS heavy
    FROM clusters GROUP BY ALL
),
oracles AS (FROM _oracles(runs)),
paired AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling,
        _ratio(qq - pq, qq) AS mixing, _ratio(extra, n) AS flatter, _ratio(-extra, n) AS sharper
    FROM (
        SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
            sum(entropy - oracle_entropy) AS extra, min(support_size * exp(min_logprob)) AS ceiling,
            sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq
        FROM sliced('pairs', runs, "by", cluster, false) WHERE dot IS NOT NULL
        GROUP BY run, oracle_run, _cell
    )
    GROUP BY ALL
),
evidence AS (
    SELECT run, subset, 1 AS k, NULL AS versus, tokens, in_blocks, warning, NULL AS doubt,
        smoothed AS bounds, NULL::DOUBLE AS ceiling, 'gold − expected prob' AS evidence
    FROM alone
    UNION ALL SELECT run, subset, 2, NULL, tokens, in_blocks, warning, NULL,
        _if_enough(heavy, events), NULL, printf('excess mass under %g', tail::DOUBLE) FROM alone
    UNION ALL SELECT run, subset, 3, NULL, tokens, in_blocks, warning, NULL, mixing, ceiling,
        printf('λ from text; ceiling %.2g', ceiling) FROM alone ANTI JOIN oracles USING (run)
    UNION ALL SELECT run, subset, 3, oracle_run, tokens, in_blocks, warning, doubt, mixing, ceiling,
        printf('λ from oracle; ceiling %.2g', ceiling) FROM paired NATURAL JOIN oracles
    UNION ALL SELECT run, subset, 4, oracle_run, tokens, in_blocks, warning, doubt,
        CASE WHEN doubt IS NULL THEN flatter ELSE sharper END, NULL, 'entropy: worse − better'
        FROM paired NATURAL JOIN oracles
    UNION ALL SELECT run, subset, 4, versus, tokens, in_blocks, warning, NULL,
        flatter, NULL, 'entropy: worse − better'
        FROM _entropy_over_best(runs, "by", cluster) ANTI JOIN oracles USING (run)
    UNION ALL SELECT run, subset, 5, oracle_run, tokens, in_blocks, warning, doubt,
        contrast, NULL, 'mistake share: tail − head'
        FROM _mistake_contrast(runs, c, tail, "by", cluster) NATURAL JOIN oracles
    UNION ALL SELECT run, subset, 6, versus, tokens, in_blocks, warning, doubt,
        growth, NULL, 'safe mass: better − worse'
        FROM _safe_zone_growth(runs, c, "by", cluster) NATURAL JOIN oracles
),
claims(k, hypothesis, lacks) AS (VALUES
    (1, 'The model is a smoothed truth', NULL),
    (2, 'The tail has too much mass', NULL),
    (3, 'The smoothing is uniform mixing', NULL),
    (4, 'The better model is less diverse', 'needs a better model'),
    (5, 'Mistakes gather outside the head', 'needs an oracle'),
    (6, 'The safe zone grows', 'needs a worse model with the same oracle')
)
SELECT a.run, hypothesis, _if_testable(e.warning, CASE claims.k
        WHEN 3 THEN _mixing_verdict(bounds.ci_low, bounds.ci_high, e.ceiling)
        ELSE _verdict(bounds, 'supported', 'refuted', 'undecided')
    END) AS verdict,
    coalesce(evidence, lacks) AS evidence, versus, coalesce(e.tokens, 0) AS tokens,
    unnest(_main(bounds, 'estimate')), e.in_blocks, _warnings(doubt, e.warning) AS warning, a.subset
FROM alone a CROSS JOIN claims
LEFT JOIN evidence e ON e.run = a.run AND e.k = claims.k AND e.subset IS NOT DISTINCT FROM a.subset
ORDER BY a.run, a.subset, claims.k, versus;
