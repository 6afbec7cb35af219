-- Question: Which explanations of why truncation works does the data support?
-- Grain: run and hypothesis, and oracle where there are several
-- Reading: evidence names the estimate, which is signed so that positive supports. The verdict is
--   supported or refuted when the interval lies wholly on one side of 0, and otherwise undecided.
--   null_estimate is what a perfect model would get, and a verdict must also go beyond that.
--   Uniform mixing is also refuted by an interval wholly above its ceiling. versus is the other
--   run that a row rests on, such as its oracle. explanation says the same in a sentence.
--   Generated runs get the hypotheses about sampling, and the others only if they are named.
-- Formula: Each estimate is that of another analysis: gold_vs_expected, tail_calibration,
--   uniform_mixing or smoothing, diversity_vs_oracle, mistakes_by_probability, safe_zone, and those
--   of generated text.
-- Parameter tail: The probability under which the tail begins: a power of ten.
-- Parameter c: The ratio that makes a mistake: 4, 10 or 100.
-- Table: run, subset, hypothesis, verdict, explanation
-- Section: 30 All verdicts
CREATE MACRO hypotheses(
    runs := NULL, tail := 1e-4, c := 10, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH scored AS (SELECT run FROM main.runs WHERE _wanted(run, role IN ('scored', 'real'), runs)),
spectral AS NOT MATERIALIZED (
    SELECT *, {logprobs: logprobs, counts: counts, bin: _bin_width()} AS spectrum
    FROM _for_exact(runs, exact, positions, "by", cluster, "where")
),
exact_clusters AS (
    SELECT stratum, count(*) AS n, count_if(gold_prob < tail) AS gold, sum(mass_under(spectrum, ln(tail))) AS mass
    FROM spectral GROUP BY stratum, cluster_id
),
exact_tails AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, sum(mass) / sum(n) AS share,
        _for_share(_ratio(mass - gold, n), true, tokens / stratum.samples, sum(gold + mass), share) AS heavy
    FROM exact_clusters GROUP BY stratum
),
clusters AS (
    SELECT stratum, count(*) AS n, sum(gold_prob - simpson) AS gap, sum(gold_prob - 1 / support_size) AS room,
        count_if(gold_logprob < ln(tail)) AS gold, count_if(sample_logprob < ln(tail)) AS sampled,
        min(support_size * exp(min_logprob)) AS ceiling
    FROM sliced('tokens', runs, "by", cluster, "where" := "where")
    WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL AND _require(
        tail BETWEEN 1e-9 AND 1e-2 AND abs(log10(tail) - round(log10(tail))) < 1e-9,
        'tail must be a power of ten from 1e-9 to 0.01.'
    ) AND _for_ratio(c, true, true, true)
    GROUP BY stratum, cluster_id
),
alone AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling, _share_gap(gap, n) AS smoothed, _mean(gap, room) AS mixing,
        _if_enough(_share_gap(sampled - gold, n), sum(gold + sampled)) AS heavy, sum(sampled) / sum(n) AS share
    FROM clusters WHERE stratum.run IN (FROM scored) GROUP BY stratum
),
pair_clusters AS (
    SELECT stratum, count(*) AS n, sum(entropy - oracle_entropy) AS extra, min(support_size * exp(min_logprob)) AS ceiling,
        sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE dot IS NOT NULL GROUP BY stratum, cluster_id
),
paired AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling,
        _mean(qq - pq, qq) AS mixing, _mean(extra, n) AS flatter, _mean(-extra, n) AS sharper
    FROM pair_clusters GROUP BY stratum
),
-- If the oracle is the worse model, `reversed` takes the place of `bounds`.
by_oracle(stratum, k, versus, tokens, bounds, reversed, figure, evidence) AS (
    SELECT stratum, 3, stratum.partner, tokens, mixing, mixing, ceiling, printf('λ from oracle; ceiling %.2g', ceiling) FROM paired
    UNION ALL SELECT stratum, 4, stratum.partner, tokens, flatter, sharper, NULL, 'entropy: worse − better' FROM paired
    UNION ALL SELECT stratum, 5, stratum.partner, tokens, contrast, contrast, NULL, 'mistake share: tail − head'
        FROM _mistake_contrast(runs, c, tail, "by", cluster, "where")
    UNION ALL SELECT stratum, 6, versus, tokens, growth, growth, NULL, 'safe mass: better − worse'
        FROM _safe_zone_growth(runs, c, "by", cluster, "where")
),
evidence(stratum, k, versus, tokens, doubt, bounds, figure, evidence, is_exact) AS (
    SELECT stratum, 1, NULL::VARCHAR, tokens, NULL::VARCHAR, smoothed, NULL::DOUBLE, 'gold − expected prob', false FROM alone
    UNION ALL SELECT stratum, 2, NULL, tokens, NULL, heavy, share, printf('excess mass under %g', tail::DOUBLE), false
        FROM alone ANTI JOIN exact_tails USING (stratum)
    UNION ALL SELECT stratum, 2, NULL, tokens, NULL, heavy, share, printf('excess mass under %g', tail::DOUBLE), true FROM exact_tails
    UNION ALL SELECT stratum, 3, NULL, tokens, NULL, mixing, ceiling, printf('λ from text; ceiling %.2g', ceiling), false
        FROM alone WHERE stratum.run NOT IN (SELECT stratum.run FROM paired)
    UNION ALL SELECT stratum, 4, stratum.partner, tokens, doubt, flatter, NULL, 'entropy: worse − better', false
        FROM _entropy_over_best(runs, "by", cluster, "where") WHERE stratum.run NOT IN (SELECT stratum.run FROM paired)
    UNION ALL SELECT stratum, k, versus, tokens, doubt, if(doubt IS NULL, bounds, reversed), figure, evidence, false
        FROM _with_doubts('by_oracle', runs)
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
    SELECT a.stratum.run, a.stratum.subset, claims.k, hypothesis, _if_testable(e.stratum, CASE claims.k
            WHEN 3 THEN _mixing_verdict(bounds.ci_low, bounds.ci_high, figure)
            ELSE _verdict(bounds, 'supported', 'refuted', 'undecided')
        END) AS verdict,
        coalesce(evidence, lacks) AS evidence, versus, coalesce(e.tokens, 0) AS tokens, bounds, e.stratum.in_blocks,
        _warnings(doubt, e.stratum.warning) AS warning, is_exact,
        coalesce(_explained(claims.k, bounds, figure, versus, tail), 'This ' || coalesce(lacks, 'needs more data') || '.')
            AS explanation
    FROM alone a CROSS JOIN claims LEFT JOIN evidence e ON e.k = claims.k AND _same_subset(e.stratum, a.stratum)
    UNION ALL BY NAME SELECT * REPLACE (k + 6 AS k) FROM _generation_hypotheses(runs, "by", cluster, "where")
)
SELECT run, hypothesis, verdict, evidence, versus, tokens, bounds.value AS estimate, bounds.se, bounds.ci_low, bounds.ci_high,
    in_blocks, warning, explanation, is_exact IS TRUE AS exact, subset, CASE WHEN estimate IS NOT NULL THEN coalesce(null_estimate, 0) END AS null_estimate
FROM verdicts ORDER BY run, _natural(subset), subset, k, versus;
