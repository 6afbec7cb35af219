-- Question: Which sampler gives the most valid answers for the diversity it keeps?
-- Grain: run, rule and threshold
-- Reading: Each record lists all the valid answers to its prompt. precision is the chance that a
--   sample is one of them. valid_diversity is the effective number of answers among the valid
--   samples. Both are computed from the stored probabilities, with no sampling. A lower temperature
--   buys precision with diversity too, so gain is the precision less that of the plain temperature
--   which has the same valid_diversity. It is NULL if no temperature has. In the rows of the rule
--   temperature, threshold is the temperature. The rule best_cut, which must be asked for, knows
--   the answers. At each position it keeps the leading tokens that give the highest precision plus
--   threshold times the entropy of the valid ones. So it shows what a perfect cut would gain.
-- Formula: An answer's probability q is the product over its tokens of the tempered probability
--   divided by the kept mass, or 0 if a token is cut. precision is the mean of Σ q over records.
--   valid_diversity is exp of the mean entropy of q / Σ q.
-- Needs: a run from ingest --choices-field whose choices are all the valid answers (runs with
--   choices, spectra)
-- Parameter temperature = 1: Applied before the rule.
-- Check temperature: from 0.01 to 100
-- Parameter rule = NULL: Only these rules. By default, all but best_cut.
-- Check rule: some of top_k, top_p, epsilon, eta, typical, min_p, top_n_sigma, top_a, top_h, p_less
--   or best_cut
-- Parameter threshold = []: Your own thresholds for one rule, such as 0.02,0.05.
-- Parameter diversity = NULL: A share of pure sampling's valid diversity, such as 0.9. Each rule
--   then has one row, at the threshold which keeps that share, so that rules can be compared. A
--   rule that cannot keep just that share is left out.
-- Check diversity: above 0 and under 1
-- Output columns: run, rule, threshold, prompts, precision ±, valid_diversity ±, gain ± se,
--   warning, subset
-- Row keys: rule, setting
-- Table: run, subset, rule, threshold, precision, valid_diversity, gain, ci_low, ci_high
-- Chart: y="precision + 0" x=valid_diversity series=rule facet=run baseline=temperature
--   y_label="chance of a valid answer" x_label="effective number of valid answers" x_scale=linear
-- Chart: y=gain x=valid_diversity series=rule facet=run null=0 where="rule <> 'temperature'"
--   y_label="gain over temperature" x_label="effective number of valid answers" x_scale=linear
-- Section: 7.5 Valid answers
WITH answers AS MATERIALIZED (FROM valid_sets()),
tree AS MATERIALIZED (
    SELECT *, row_number() OVER () AS edge FROM answer_tree('answers')
    QUALIFY bool_and(logprobs IS NOT NULL) OVER (PARTITION BY run, prompt_id)
),

-- The samplers. To match a diversity, each rule gets many thresholds to interpolate between.
usual AS (
    SELECT r.key AS rule, unnest(r.value) AS threshold
    FROM (SELECT unnest(map_entries(rule_thresholds())) AS r)
    UNION ALL SELECT 'best_cut', unnest([0, 0.03, 0.1, 0.3, 1, 1e6])
),
many AS (
    SELECT DISTINCT rule, CASE
        WHEN rule = 'top_k' THEN round(exp(8 * (1 - strictness)))
        WHEN rule = 'top_n_sigma' THEN exp(2 - 5 * strictness)
        WHEN rule = 'best_cut' THEN exp(3 - 8 * strictness)
        WHEN rule IN ('top_p', 'typical', 'top_h') THEN 1 / (1 + exp(7 * strictness - 5.5))
        ELSE 1 / (1 + exp(10 - 12.5 * strictness))
    END AS threshold
    FROM usual, (SELECT range / 48 AS strictness FROM range(49)) WHERE rule <> 'p_less'
),
asked AS (SELECT regexp_extract_all($rule::VARCHAR, '\w+') AS names),
own AS (
    SELECT names[1] AS rule, threshold FROM asked, unnest($threshold::DOUBLE[]) given(threshold)
    WHERE CASE
        WHEN len(names) IS DISTINCT FROM 1 THEN error('threshold needs one rule, as in rule=min_p.')
        WHEN threshold < (rule = 'top_k')::INTEGER OR (threshold = 0 AND rule <> 'best_cut')
            OR (threshold > 1 AND rule NOT IN ('top_k', 'top_n_sigma', 'best_cut'))
            THEN error(format('{} is no threshold for {}.', threshold, rule))
        ELSE true
    END
),
settings AS (
    SELECT DISTINCT rule, threshold::DOUBLE AS threshold FROM query_table(CASE
        WHEN len($threshold) > 0 THEN 'own' WHEN $diversity IS NOT NULL THEN 'many' ELSE 'usual'
    END), asked
    WHERE coalesce(list_contains(names, rule), rule <> 'best_cut')
),
temperatures AS (
    SELECT unnest([0.01] || [n / 40 FOR n IN range(2, 60)] || [n / 10 FOR n IN range(15, 31)]) AS t
),

-- The log-probability of each step in the tree, under each sampler.
nodes AS (SELECT DISTINCT ON (node) node, logprobs, counts FROM tree ORDER BY node, doc),
normalised AS (
    SELECT node, t, logprobs[1] AS top,
        ln(list_dot_product([exp((l - top) / t) FOR l IN logprobs], counts::DOUBLE[])) AS log_total
    FROM nodes, temperatures
),
heated AS (
    SELECT edge, 'temperature' AS rule, t::DOUBLE AS threshold,
        least((gold_logprob - top) / t - log_total, 0) AS step
    FROM tree JOIN normalised USING (node)
),
ruled AS NOT MATERIALIZED (
    SELECT *, edge AS stratum, node AS cluster_id,
        (SELECT list({rule: rule, threshold: threshold}) FROM settings) AS settings
    FROM tree
),
cuts AS (SELECT stratum AS edge, cluster_id AS node, * FROM truncated('ruled', $temperature)),
-- best_cut ends at one of the valid tokens, and takes the one at which it is worth most.
worths AS (
    SELECT *, sum(exp(-gold_cost)) OVER so_far + 1e-300 AS valid,
        if(gold_rank <= count(*) OVER so_far, 0,
            greatest(gold_above + gold_level - sum(gold_level) OVER so_far, 0)) AS invalid,
        ln(valid) + sum(exp(-gold_cost) * gold_cost) OVER so_far / valid AS entropy,
        valid / (valid + invalid) + threshold * entropy AS worth
    FROM cuts WHERE rule = 'best_cut' AND isfinite(gold_cost)
    WINDOW so_far AS (PARTITION BY node, threshold ORDER BY gold_rank)
),
best_cuts AS (
    SELECT edge, rule, threshold, if(
        gold_rank > arg_max(gold_rank, (worth, gold_rank)) OVER w, '-inf',
        -gold_cost - ln(arg_max(valid + invalid, (worth, gold_rank)) OVER w)
    ) AS step
    FROM worths WINDOW w AS (PARTITION BY node, threshold)
    UNION ALL SELECT edge, rule, threshold, '-inf'::DOUBLE FROM cuts
    WHERE rule = 'best_cut' AND NOT isfinite(gold_cost)
),
-- A spectrum's tail is binned, but the valid tokens' own probabilities and ranks are exact. So they
-- replace their levels in the kept mass, and bound the number of tokens that are kept. Without a
-- temperature, the mass that a rule takes before each of them is exact too, and bounds the total.
exact_masses AS (
    SELECT edge, gold_prob, gold_mass_above, gold_typical_mass FROM tree WHERE $temperature = 1
),
kept AS (
    SELECT *, if(rule = 'typical', gold_typical_mass, gold_mass_above) AS before,
        max(before + gold_prob) FILTER (NOT gold_cut) OVER w AS least_mass,
        min(before) FILTER (gold_cut) OVER w AS most_mass,
        sum(exp(-gold_cost)) FILTER (NOT gold_cut) OVER w AS valid,
        if(rule = 'typical', kept_tokens, kept_tokens
            .greatest(max(gold_rank) FILTER (NOT gold_cut) OVER w)
            .least(min(gold_rank - 1) FILTER (gold_cut) OVER w)
        ) AS size,
        1 - cut_mass + (size - kept_tokens) * last_level
            - sum(gold_level) FILTER (NOT gold_cut) OVER w AS invalid,
        rule = 'typical' OR size > count_if(NOT gold_cut) OVER w AS has_invalid
    FROM cuts LEFT JOIN exact_masses USING (edge)
    WHERE rule <> 'best_cut' WINDOW w AS (PARTITION BY node, rule, threshold)
),
steps AS (
    FROM heated UNION ALL FROM best_cuts UNION ALL
    SELECT edge, rule, threshold, CASE WHEN gold_cut OR valid = 0 THEN '-inf'
        ELSE -gold_cost - ln(
            (valid + if(has_invalid, invalid, 0)).least(most_mass).greatest(least_mass, valid)
        )
    END
    FROM kept
),

-- Each answer's log-probability, and from those each record's precision and entropy.
paths AS (SELECT edge, run, prompt_id, unnest(answers) AS answer FROM tree),
by_answer AS (
    SELECT run, prompt_id, rule, threshold, sum(step) AS logprob,
        max(logprob) OVER (PARTITION BY run, prompt_id, rule, threshold) AS best
    FROM paths JOIN steps USING (edge) GROUP BY run, prompt_id, answer, rule, threshold
),
by_record AS (
    SELECT run, prompt_id, rule, threshold, least(sum(exp(logprob)), 1) AS mass,
        sum(exp(logprob - best)) FILTER (isfinite(logprob)) AS odds,
        coalesce(ln(odds) - sum(exp(logprob - best) * (logprob - best))
            FILTER (isfinite(logprob)) / odds, 0) AS entropy
    FROM by_answer GROUP BY run, prompt_id, rule, threshold
),
records AS (
    SELECT stratum, stratum.run, prompt_id, remark, min(cluster_id) AS cluster_id
    FROM sliced('answers', tests_model := false, of_documents := true) GROUP BY ALL
),
clusters AS (
    SELECT stratum, rule, threshold, cluster_id, count(*) AS n, sum(mass) AS mass,
        sum(entropy) AS entropy
    FROM records JOIN by_record USING (run, prompt_id) GROUP BY ALL
),

-- Each rule's curve of precision y against entropy x, without each cluster in turn.
points AS (
    SELECT stratum, cluster_id, rule, threshold, n, entropy / n AS x, mass / n AS y
    FROM leaving_out('clusters', keys := 'stratum, rule, threshold') WHERE n > 0
),
segments AS (
    SELECT *, lead(x) OVER w AS next_x, lead(y) OVER w AS next_y, lead(threshold) OVER w AS next
    FROM points WINDOW w AS (PARTITION BY stratum, cluster_id, rule ORDER BY threshold)
),
matched AS (
    SELECT s.stratum, s.cluster_id, s.rule, s.n, pure.x + ln($diversity) AS wanted,
        coalesce((wanted - s.x) / nullif(next_x - s.x, 0), 0) AS part,
        s.threshold + part * (next - s.threshold) AS found, s.y + part * (next_y - s.y) AS reached
    FROM segments s JOIN points pure ON pure.stratum = s.stratum
        AND pure.cluster_id IS NOT DISTINCT FROM s.cluster_id
        AND pure.rule = 'temperature' AND pure.threshold = 1
    WHERE (wanted - s.x) * (wanted - next_x) <= 0
    QUALIFY row_number()
        OVER (PARTITION BY s.stratum, s.cluster_id, s.rule ORDER BY reached DESC, found) = 1
),
shown AS (
    SELECT stratum, cluster_id, rule, threshold AS setting, threshold, n, x, y FROM points
    WHERE $diversity IS NULL AND (rule <> 'temperature' OR threshold IN
        (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.5))
    UNION ALL SELECT stratum, cluster_id, rule, NULL, found, n, wanted, reached FROM matched
),
curves AS (
    SELECT stratum, cluster_id, list({
        low: least(x, next_x) - 1e-9, high: greatest(x, next_x) + 1e-9, x: x, y: y,
        slope: if(abs(next_x - x) > 1e-9, (next_y - y) / (next_x - x), 0)
    }) AS curve
    FROM segments WHERE rule = 'temperature' AND next IS NOT NULL GROUP BY stratum, cluster_id
),
-- If several temperatures have the rule's diversity, the most precise of them counts.
gains AS (
    SELECT s.*, if(rule = 'temperature', 0, y - list_max(
        [c.y + c.slope * (s.x - c.x) FOR c IN curve IF s.x BETWEEN c.low AND c.high]
    )) AS ahead
    FROM shown s JOIN curves k ON k.stratum = s.stratum
        AND k.cluster_id IS NOT DISTINCT FROM s.cluster_id
)
SELECT stratum, rule, setting, overall(threshold) AS threshold, overall(n)::BIGINT AS prompts,
    jackknife(y, 0, 1) AS "precision",
    struct_update(jackknife(x, 0), link := 'exp') AS valid_diversity,
    jackknife(ahead, -1, 1, enough := rule <> 'temperature') AS gain, remark AS warning
FROM gains JOIN (SELECT DISTINCT stratum, remark FROM records) USING (stratum)
GROUP BY stratum, rule, setting, remark HAVING prompts > 0
ORDER BY stratum, rule <> 'temperature', rule, overall(x) DESC, setting
