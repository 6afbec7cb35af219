-- Question: Which explanations of why truncation works does the data support?
-- Grain: run and hypothesis, and oracle where there are several
-- Reading: evidence names the estimate, which is signed so that positive supports. The verdict is
--   supported or refuted when the interval lies wholly on one side of 0, and otherwise undecided.
--   Uniform mixing is also refuted by an interval wholly above its ceiling. versus is the other
--   run that a row rests on, such as its oracle. explanation says the same in a sentence.
--   Generated runs get the hypotheses about sampling, and the others only if they are named.
-- Parameter tail: The probability under which the tail begins: a power of ten.
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, subset, hypothesis, verdict, explanation
-- Section: 30 All verdicts
CREATE MACRO hypotheses(
    runs := NULL, tail := 1e-4, c := 10, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000
) AS TABLE
WITH scored AS (
    SELECT run FROM main.runs
    WHERE runs IS NOT NULL OR (sampler IS NULL AND judged_run IS NULL AND variations ->> 'oracle_of' IS NULL)
),
exact_tails AS (
    SELECT run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens, sum(mass) / sum(n) AS share,
        _for_exact_share(_ratio(mass - gold, n), tokens, sum(gold), share) AS heavy
    FROM (
        SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, count_if(gold_prob < tail) AS gold,
            sum(mass_under(spectrum, ln(tail))) AS mass
        FROM (
            SELECT *, {logprobs: logprobs, counts: counts, bin: _bin_width()} AS spectrum
            FROM _for_exact(runs, exact, positions, "by", cluster)
        )
        GROUP BY run, _cell
    )
    GROUP BY run, subset, in_blocks, warning
),
clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n,
        sum(gold_prob - simpson) AS gap, sum(gold_prob - 1 / support_size) AS room,
        count_if(gold_logprob < ln(tail)) AS gold, count_if(sample_logprob < ln(tail)) AS sampled,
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
        _ratio(sampled - gold, n) AS heavy, sum(sampled) / sum(n) AS share
    FROM clusters SEMI JOIN scored USING (run) GROUP BY ALL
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
        smoothed AS bounds, NULL::DOUBLE AS figure, 'gold − expected prob' AS evidence
    FROM alone
    UNION ALL SELECT run, subset, 2, NULL, tokens, in_blocks, warning, NULL,
        _if_enough(heavy, events), share, printf('excess mass under %g', tail::DOUBLE)
        FROM alone ANTI JOIN exact_tails USING (run)
    UNION ALL SELECT run, subset, 2, NULL, tokens, in_blocks, warning, NULL,
        heavy, share, printf('excess mass under %g', tail::DOUBLE) FROM exact_tails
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
),
verdicts AS (
    SELECT a.run, a.subset, claims.k, hypothesis, _if_testable(e.warning, CASE claims.k
            WHEN 3 THEN _mixing_verdict(bounds.ci_low, bounds.ci_high, figure)
            ELSE _verdict(bounds, 'supported', 'refuted', 'undecided')
        END) AS verdict,
        coalesce(evidence, lacks) AS evidence, versus, coalesce(e.tokens, 0) AS tokens, bounds, e.in_blocks,
        _warnings(doubt, e.warning) AS warning, claims.k = 2 AND a.run IN (SELECT run FROM exact_tails) AS is_exact,
        coalesce(_explained(claims.k, bounds, figure, versus, tail), 'This ' || coalesce(lacks, 'needs more data') || '.')
            AS explanation
    FROM alone a CROSS JOIN claims
    LEFT JOIN evidence e ON e.run = a.run AND e.k = claims.k AND e.subset IS NOT DISTINCT FROM a.subset
    UNION ALL BY NAME
    SELECT * REPLACE (k + 6 AS k), false AS is_exact FROM _generation_hypotheses(runs, "by", cluster)
)
SELECT run, hypothesis, verdict, evidence, versus, tokens, unnest(_main(bounds, 'estimate')), in_blocks,
    warning, explanation, is_exact AS exact, subset
FROM verdicts ORDER BY run, subset, k, versus;
