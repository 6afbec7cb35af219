-- Question: Which explanations of why truncation works does the data support?
-- Grain: run and hypothesis, and oracle where there are several
-- Reading: evidence names the estimate, which is signed so that positive supports. The verdict is
--   supported or refuted when the interval lies wholly on one side of 0, and otherwise undecided.
--   Uniform mixing is also refuted by an interval wholly above its ceiling. versus is the other
--   run that a row rests on.
-- Parameter tail: The probability under which the tail begins: a power of ten.
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, hypothesis, verdict, estimate, ci_low, ci_high, evidence
-- Section: 15 The verdict
CREATE MACRO hypotheses(runs := NULL, tail := 1e-4, c := 10) AS TABLE
WITH clusters AS (
    SELECT run, any_value(in_blocks) AS in_blocks, count(*) AS n,
        sum(gold_prob - simpson) AS gap, sum(gold_prob - 1 / support_size) AS room,
        count_if(gold_prob < tail) AS gold, count_if(sample_prob < tail) AS sampled,
        min(support_size * exp(min_logprob)) AS ceiling
    FROM _tokens WHERE _selected(run, runs) AND _require(
        tail BETWEEN 1e-9 AND 1e-2 AND abs(log10(tail) - round(log10(tail))) < 1e-9,
        'tail must be a power of ten from 1e-9 to 0.01.'
    ) AND _for_ratio(c, true, true, true)
    GROUP BY run, cluster
),
alone AS (
    SELECT run, in_blocks, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling,
        sum(gold + sampled) AS events, _ratio(gap, n) AS smoothed, _ratio(gap, room) AS mixing,
        _ratio(sampled - gold, n) AS heavy
    FROM clusters GROUP BY run, in_blocks
),
oracles AS (FROM _oracles(runs)),
paired AS (
    SELECT run, oracle_run, _ratio(qq - pq, qq) AS mixing, min(ceiling) AS ceiling,
        _ratio(extra, n) AS flatter, _ratio(-extra, n) AS sharper
    FROM (
        SELECT run, oracle_run, count(*) AS n, sum(entropy - oracle_entropy) AS extra,
            sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq,
            min(support_size * exp(min_logprob)) AS ceiling
        FROM _pairs WHERE _selected(run, runs) GROUP BY run, oracle_run, cluster
    )
    GROUP BY run, oracle_run
),
evidence AS (
    SELECT run, 1 AS k, NULL AS versus, tokens, in_blocks, smoothed AS bounds,
        NULL::DOUBLE AS ceiling, 'gold − expected prob' AS evidence, NULL AS warning
    FROM alone
    UNION ALL SELECT run, 2, NULL, tokens, in_blocks, _if_enough(heavy, events), NULL,
        printf('excess mass under %g', tail::DOUBLE), NULL FROM alone
    UNION ALL SELECT run, 3, NULL, tokens, in_blocks, mixing, ceiling,
        printf('λ from text; ceiling %.2g', ceiling), NULL FROM alone ANTI JOIN oracles USING (run)
    UNION ALL SELECT run, 3, oracle_run, tokens, in_blocks, mixing, ceiling,
        printf('λ from oracle; ceiling %.2g', ceiling), warning FROM paired NATURAL JOIN oracles
    UNION ALL SELECT run, 4, oracle_run, tokens, in_blocks,
        CASE WHEN warning IS NULL THEN flatter ELSE sharper END, NULL,
        'entropy: worse − better', warning FROM paired NATURAL JOIN oracles
    UNION ALL SELECT run, 4, versus, tokens, in_blocks, flatter, NULL, 'entropy: worse − better', warning
        FROM _entropy_over_best(runs) ANTI JOIN oracles USING (run)
    UNION ALL SELECT run, 5, oracle_run, tokens, in_blocks, contrast, NULL,
        'mistake share: tail − head', warning FROM _mistake_contrast(runs, c, tail) NATURAL JOIN oracles
    UNION ALL SELECT run, 6, versus, growth_tokens, in_blocks, growth, NULL,
        'safe mass: better − worse', warning FROM _safe_zone_growth(runs, c) NATURAL JOIN oracles
),
claims(k, hypothesis, lacks) AS (VALUES
    (1, 'The model is a smoothed truth', NULL),
    (2, 'The tail has too much mass', NULL),
    (3, 'The smoothing is uniform mixing', NULL),
    (4, 'The better model is less diverse', 'needs a better model'),
    (5, 'Mistakes gather outside the head', 'needs an oracle'),
    (6, 'The safe zone grows', 'needs a worse model with the same oracle')
)
SELECT run, hypothesis,
    CASE k WHEN 3 THEN _mixing_verdict(bounds.ci_low, bounds.ci_high, e.ceiling)
        ELSE _verdict(bounds, 'supported', 'refuted', 'undecided') END AS verdict,
    coalesce(evidence, lacks) AS evidence, versus, coalesce(e.tokens, 0) AS tokens,
    unnest(_main(bounds, 'estimate')), e.in_blocks, warning
FROM (FROM alone CROSS JOIN claims) LEFT JOIN evidence e USING (run, k) ORDER BY run, k, versus;
