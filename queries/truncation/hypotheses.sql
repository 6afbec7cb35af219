-- Question: Which explanations of why truncation works do the data support?
-- Grain: run and hypothesis, and oracle where there are several
-- Reading: Each row tests one claim about a model or its samples, and explanation gives the
--   evidence in a sentence. A claim is supported or refuted when the interval of its evidence lies
--   wholly on one side of 0. Otherwise it is undecided, which means that the data cannot tell. A
--   verdict must also go beyond what a perfect model would get. The claim of uniform mixing is
--   refuted, too, if it needs more noise than the model's least likely token allows. Generated runs
--   are tested on the claims about sampling, and on the other claims only if you name those runs.
-- Formula: Each estimate comes from another analysis: gold_vs_expected, tail_calibration,
--   uniform_mixing or smoothing, diversity_vs_oracle, mistakes_by_probability, safe_zone, or one of
--   those for generated text. evidence names the estimate, whose sign is chosen so that a positive
--   value supports the claim. null_estimate is a perfect model's value. versus is the other run
--   that a row uses, such as the oracle. about says whether the row is about scored text or
--   samples.
-- Parameter tail = 1e-4: The probability under which the tail begins. It must be a power of ten.
-- Check tail: a power of ten from 1e-9 to 0.01
-- Parameter c = 10: How many times the oracle's probability makes a token a mistake: 4, 10 or 100.
-- Check c: one of 4, 10 or 100
-- Output columns: run, hypothesis, verdict, evidence, versus, tokens, estimate ± se, in_blocks,
--   warning, explanation, exact, subset, null_estimate, about
-- Takes a baseline: no
-- Table: run, subset, hypothesis, verdict, explanation
-- Section: 30 All verdicts

-- Each piece of evidence has the number k of its hypothesis.
WITH scored AS (SELECT run FROM chosen_runs() WHERE role IN ('scored', 'real') OR is_named),

-- From a run alone.
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(gold_prob - simpson) AS gap,
        sum(gold_prob - 1 / support_size) AS room, count_if(gold_logprob < ln($tail)) AS gold,
        count_if(sample_logprob < ln($tail)) AS mass,
        min(support_size * exp(min_logprob)) AS ceiling
    FROM sliced('tokens') WHERE gold_logprob IS NOT NULL AND simpson IS NOT NULL GROUP BY ALL
),
alone AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling,
        estimate(gap, n, -1, 1) AS smoothed, estimate(gap, room) AS mixing
    FROM clusters WHERE stratum.run IN (FROM scored) GROUP BY stratum
),
tail_clusters AS (
    SELECT stratum, cluster_id, true AS is_exact, count(*) AS n,
        count_if(gold_prob < $tail) AS gold,
        sum(mass_under(struct_pack(logprobs, counts, bin), ln($tail))) AS mass
    FROM spectral() GROUP BY ALL
    UNION ALL SELECT stratum, cluster_id, false, n, gold, mass FROM clusters
),
tails AS (
    SELECT stratum, is_exact, sum(n)::BIGINT AS tokens, sum(mass) / sum(n) AS figure,
        excess_share(mass, gold, n, is_exact, stratum) AS estimate
    FROM tail_clusters GROUP BY stratum, is_exact
    QUALIFY is_exact = bool_or(is_exact) OVER (PARTITION BY stratum)
),

-- From a run and its oracle.
pair_rows AS NOT MATERIALIZED (
    SELECT *, CASE $c WHEN 4 THEN mistake_mass_by_decade_c4 WHEN 10 THEN mistake_mass_by_decade
        ELSE mistake_mass_by_decade_c100 END AS mistakes
    FROM sliced('pairs', tests_model := false) WHERE dot IS NOT NULL
),
pair_sums AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(entropy - oracle_entropy) AS extra,
        sum(oracle_simpson - 1 / support_size) AS qq, sum(dot - 1 / support_size) AS pq,
        min(support_size * exp(min_logprob)) AS ceiling,
        decade_totals(model_mass_by_decade) AS mass, decade_totals(mistakes) AS wrong
    FROM pair_rows GROUP BY stratum, cluster_id
),
oracle_means AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, min(ceiling) AS ceiling, doubt,
        estimate(qq - pq, qq) AS mixing,
        estimate(if(doubt IS NULL, extra, -extra), n) AS flatter -- the worse model's excess
    FROM pair_sums
    LEFT JOIN doubtful_oracles() ON run = stratum.run AND oracle_run = stratum.partner
    GROUP BY stratum, doubt
),
mistake_clusters AS (
    SELECT stratum, cluster_id, list_sum(wrong[:2]) AS head_wrong, list_sum(mass[:2]) AS head_mass,
        list_sum(wrong[1 - round(log10($tail))::INTEGER:]) AS tail_wrong,
        list_sum(mass[1 - round(log10($tail))::INTEGER:]) AS tail_mass
    FROM pair_sums WHERE mass[1] IS NOT NULL
),
contrasts AS (
    SELECT stratum, jackknife(tail_wrong / tail_mass - head_wrong / head_mass, -1, 1) AS contrast
    FROM leaving_out('mistake_clusters') GROUP BY stratum
),
without_oracle AS (SELECT run FROM scored EXCEPT SELECT stratum.run FROM oracle_means),

of_text(stratum, k, versus, tokens, estimate, figure, is_exact, doubt, evidence) AS (
    SELECT stratum, 1, NULL::VARCHAR, tokens, smoothed, NULL::DOUBLE, false, NULL::VARCHAR,
        'gold − expected prob'
    FROM alone
    UNION ALL SELECT stratum, 2, NULL, tokens, estimate, figure, is_exact, NULL,
        printf('excess mass under %g', $tail::DOUBLE)
    FROM tails
    UNION ALL SELECT stratum, 3, NULL, tokens, mixing, ceiling, false, NULL,
        printf('λ from text; ceiling %.2g', ceiling)
    FROM alone WHERE stratum.run IN (FROM without_oracle)
    UNION ALL SELECT stratum, 3, stratum.partner, tokens, mixing, ceiling, false, doubt,
        printf('λ from oracle; ceiling %.2g', ceiling)
    FROM oracle_means
    UNION ALL SELECT stratum, 4, stratum.partner, tokens, flatter, NULL, false, warning,
        'entropy: worse − better'
    FROM entropy_over_best() WHERE stratum.run IN (FROM without_oracle)
    UNION ALL SELECT stratum, 4, stratum.partner, tokens, flatter, NULL, false, doubt,
        'entropy: worse − better'
    FROM oracle_means
    UNION ALL SELECT stratum, 5, stratum.partner, tokens, contrast, NULL, false, doubt,
        'mistake share: tail − head'
    FROM contrasts JOIN oracle_means USING (stratum)
    UNION ALL SELECT g.stratum, 6, versus, g.tokens, growth, NULL, false, doubt,
        'safe mass: better − worse'
    FROM safe_zone_growth($c) g JOIN oracle_means o
        ON same_subset(g.stratum, o.stratum) AND g.stratum.partner = o.stratum.partner
),

-- From samples. Pure samples are compared with each arm, and oracle_mass with oracle_tail.
texts AS (FROM sample_runs() WHERE role = 'generated'),
oracles AS (
    SELECT made_from AS run, model_id AS sampler_oracle_id, min(model) AS oracle
    FROM main.runs GROUP BY ALL
),
arms AS (
    FROM texts LEFT JOIN oracles USING (run, sampler_oracle_id)
    WHERE rule IN ('oracle_mass', 'oracle_tail', 'oracle_head')
),
contests AS (
    SELECT b.judge_run AS member, a.judge_run AS versus, a.run AS versus_run, a.judge, a.oracle,
        a.doubt, 7 + list_position(['oracle_mass', 'oracle_tail', 'oracle_head'], a.rule) AS k
    FROM arms a JOIN texts b USING (experiment) WHERE b.temperature = 1
    QUALIFY row_number() OVER (PARTITION BY a.member ORDER BY fitness(a, b)) = 1
    UNION ALL
    SELECT m.judge_run, t.judge_run, t.run, m.judge, m.oracle, m.doubt, 11
    FROM arms m JOIN arms t USING (experiment, threshold, sampler_oracle_id)
    WHERE m.rule = 'oracle_mass' AND t.rule = 'oracle_tail'
    QUALIFY row_number() OVER (PARTITION BY m.member ORDER BY fitness(m, t)) = 1
),
contestants AS (
    FROM texts WHERE judge_run IN (SELECT unnest([member, versus]) FROM contests)
),
samples AS (
    SELECT *, entropy AS x, n AS x_n, excess AS y, n AS y_n, null_excess AS null_y
    FROM judged_samples('contestants')
),
comparisons AS (SELECT DISTINCT stratum, member, versus FROM samples JOIN contests USING (member)),
of_samples(stratum, k, versus, tokens, estimate, doubt, judge, oracle, evidence) AS (
    SELECT struct_update(stratum, in_blocks := in_blocks), k, versus_run, tokens, change, doubt,
        judge, coalesce(oracle, 'the oracle'), format(
            'excess loss: {}; oracle {}, judge {}',
            if(k = 11, 'oracle_mass − oracle_tail', 'pure − corrected'),
            coalesce(oracle, 'unnamed'), judge
        )
    FROM paired_changes('samples', 'comparisons') JOIN contests USING (member, versus)
    UNION ALL
    SELECT stratum, 12, judge_run, tokens, effect, doubt, judge, '',
        'excess loss: after tail − after head; judge ' || judge
    FROM ref('after_tail_tokens') WHERE metric = 'excess' AND sampler IS NOT NULL
),
gains AS (
    SELECT stratum, 7 AS k, judge_run AS versus, tokens, gain AS estimate, warning AS doubt, judge,
        '' AS oracle, 'gain over temperature; judge ' || judge AS evidence, null_gain,
        CASE verdict WHEN 'better' THEN 1 WHEN 'worse' THEN -1 ELSE 0 END AS side
    FROM ref('gain_over_temperature') WHERE judge IS NOT NULL AND NOT contains(sampler, 'oracle')
),

-- In a sentence, 0 is the amount, 1 the other run, 2 a figure, 3 the judge and 4 the oracle.
claims(k, hypothesis, lacks, scale, style, unit, sentence) AS (VALUES
    (1, 'The model is a smoothed truth', NULL, 1, '%.4f', '',
        'A real token gets {0} probability than the model expects. Smoothing would give it more.'),
    (2, 'The tail has too much mass', NULL, 100, '%.2f', ' points',
        printf('Tokens under %g hold ', $tail::DOUBLE)
        || '{2:.2f}% of the model''s mass: {0} than of the real text.'),
    (3, 'The smoothing is uniform mixing', NULL, 100, '%.1f%%', NULL,
        'The fit to {1} needs {0} uniform noise. Such noise lifts every token, so the least likely '
        || 'token allows at most {2:.2g}% of it.'),
    (4, 'The better model is less diverse', 'needs a better model', 1, '%.3f', ' nats',
        'Of this and {1}, the worse model has {0} entropy.'),
    (5, 'Mistakes gather outside the head', 'needs an oracle', 100, '%.1f', ' points',
        'Tokens that {1} finds far less likely hold {0} of the tail''s mass than of the head''s.'),
    (6, 'The safe zone grows', 'needs a worse model with the same oracle', 100, '%.1f', ' points',
        'It has {0} of its mass above all mistakes than {1} has.'),
    (7, 'Truncation helps beyond lowering entropy', NULL, 1, '%.3f', ' nats per token',
        'At the same entropy, plain temperature has {0} loss than this rule, by the judge {3}.'),
    (8, 'Correcting the tail''s mass improves samples', NULL, 1, '%.3f', ' nats per token',
        'Pure samples have {0} excess loss than those with the tail''s mass of {4}, '
        || 'by the judge {3}.'),
    (9, 'Correcting the tail''s tokens improves samples', NULL, 1, '%.3f', ' nats per token',
        'Pure samples have {0} excess loss than those with the tail''s tokens of {4}, '
        || 'by the judge {3}.'),
    (10, 'Correcting the head improves samples', NULL, 1, '%.3f', ' nats per token',
        'Pure samples have {0} excess loss than those with the head of {4}, by the judge {3}.'),
    (11, 'The tail''s tokens matter more than its mass', NULL, 1, '%.3f', ' nats per token',
        'The tail''s mass from {4} leaves {0} excess loss than its tokens do, by the judge {3}.'),
    (12, 'A tail token leads to further errors', NULL, 1, '%.3f', ' nats per token',
        'The 8 tokens after a tail token have {0} excess loss than after a head token, '
        || 'by the judge {3}.')
),
-- A scored run gets a row for each of the first six, with or without evidence.
found AS (
    SELECT c.k, e.* EXCLUDE (stratum, k), coalesce(
        e.stratum, struct_update(a.stratum, in_blocks := NULL, testable := true, warning := NULL)
    ) AS stratum
    FROM alone a JOIN claims c ON c.k <= 6
    LEFT JOIN of_text e ON e.k = c.k AND same_subset(e.stratum, a.stratum)
    UNION ALL BY NAME FROM of_samples
    UNION ALL BY NAME FROM gains
),
amounts AS (
    SELECT *, printf(style, scale * if(unit IS NULL, i.value, abs(i.value))) || concat(
            printf(' (± ' || style || ')', scale * (i.ci_high - i.ci_low) / 2),
            unit || if(i.value < 0, ' less', ' more')
        ) AS amount
    FROM (SELECT *, with_interval(estimate) AS i FROM found) JOIN claims USING (k)
)
SELECT stratum, hypothesis, coalesce(evidence, lacks) AS evidence, versus, estimate,
    coalesce(tokens, 0) AS tokens, doubt AS warning, is_exact IS TRUE AS "exact",
    if(k <= 6, 'text', 'samples') AS about,
    CASE WHEN i.value IS NOT NULL THEN coalesce(null_gain, 0) END AS null_estimate,
    if(k = 3, mixing_verdict(estimate, figure), ['refuted', 'undecided', 'supported'][
        2 + coalesce(side, direction(estimate, margin := if(k <= 6, 0, 1e-5)))
    ]) AS verdict,
    coalesce(
        format(
            sentence, amount, coalesce(versus, 'the text'), 100 * coalesce(figure, 0),
            coalesce(judge, ''), coalesce(oracle, '')
        ) || concat(printf(' With the model as its own judge the gain is %.3f.', null_gain)),
        'This ' || coalesce(lacks, if(k <= 6, 'needs more data', 'needs more samples or samplers'))
            || '.'
    ) AS explanation
FROM amounts ORDER BY stratum.run, stratum.place, stratum.subset, k, versus
