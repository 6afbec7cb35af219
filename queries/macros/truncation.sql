-- Title: Truncation rules

-- Gives a map from each rule to the thresholds that a sweep tries. The third is the usual one.
CREATE MACRO rule_thresholds() AS '{
    top_k=[5, 20, 50, 200, 1000, 5000], top_p=[0.5, 0.8, 0.9, 0.95, 0.99, 0.999],
    epsilon=[1e-2, 3e-3, 6e-4, 1e-4, 1e-5, 1e-6], eta=[5e-2, 1e-2, 2e-3, 3e-4, 1e-5, 1e-6],
    typical=[0.2, 0.5, 0.9, 0.95, 0.99, 0.999], min_p=[0.3, 0.1, 0.05, 0.01, 1e-3, 1e-4],
    top_n_sigma=[0.25, 0.5, 1, 2, 3, 4], top_a=[0.8, 0.5, 0.2, 0.05, 0.01, 1e-3],
    top_h=[0.2, 0.3, 0.4, 0.6, 0.8, 0.95], p_less=[NULL]
}'::MAP(VARCHAR, DOUBLE[]);

-- Gives a token's score under each rule, from its columns and its distribution's. `entropy_share`
-- is its running share of the entropy of the 100 leading tokens, which only top_h needs.
CREATE MACRO rule_scores(
    logprob, rank, mass_above, typical_mass, entropy, top1_mass, logprob_sd, simpson,
    entropy_share := NULL
) AS { -- most rules spare the top token
    top_k: rank::DOUBLE, top_p: mass_above + 1e-12, typical: typical_mass + 1e-12,
    epsilon: -logprob * (rank > 1)::INTEGER,
    -- prob >= min(eta, sqrt(eta) * exp(-entropy)), solved for eta
    eta: -greatest(logprob, 2 * (logprob + entropy)) * (rank > 1)::INTEGER,
    min_p: (ln(top1_mass) - logprob) * (rank > 1)::INTEGER,
    top_a: (2 * ln(top1_mass) - logprob) * (rank > 1)::INTEGER,
    p_less: (ln(simpson) - logprob) * (rank > 1)::INTEGER,
    top_n_sigma: if(rank > 1, (ln(top1_mass) - logprob) / logprob_sd, 0),
    top_h: entropy_share::DOUBLE * (rank > 1)::INTEGER
};

-- The highest score that survives.
CREATE MACRO _limit(rule, threshold) AS
    if(rule IN ('epsilon', 'eta', 'min_p', 'top_a'), -ln(threshold), coalesce(threshold, 0));

-- Says whether a token with these scores survives a rule.
CREATE MACRO survives(rule, threshold, scores) AS _limit(rule, threshold) >= CASE rule
    WHEN 'top_k' THEN scores.top_k WHEN 'top_p' THEN scores.top_p WHEN 'eta' THEN scores.eta
    WHEN 'typical' THEN scores.typical WHEN 'epsilon' THEN scores.epsilon
    WHEN 'min_p' THEN scores.min_p WHEN 'top_a' THEN scores.top_a WHEN 'top_h' THEN scores.top_h
    WHEN 'p_less' THEN scores.p_less WHEN 'top_n_sigma' THEN scores.top_n_sigma
END;

CREATE MACRO _cut_at(rule, number, gold, sampled) AS {
    rule: rule, threshold: rule_thresholds()[rule][number],
    gold: coalesce(count_if(gold[rule] > _limit(rule, rule_thresholds()[rule][number])), 0),
    sampled: coalesce(count_if(sampled[rule] > _limit(rule, rule_thresholds()[rule][number])), 0)
};

-- Counts the gold and the sampled tokens that a rule cuts at each of its thresholds. It is an
-- aggregate over their scores, and gives a list of `rule`, `threshold`, `gold` and `sampled`.
CREATE MACRO cut_counts(rule, gold, sampled) AS [
    _cut_at(rule, 1, gold, sampled), _cut_at(rule, 2, gold, sampled),
    _cut_at(rule, 3, gold, sampled), _cut_at(rule, 4, gold, sampled),
    _cut_at(rule, 5, gold, sampled), _cut_at(rule, 6, gold, sampled)
][:len(rule_thresholds()[rule])];

-- The place after the tokens that cost at most so much. Those of a bin are spread evenly over it.
CREATE MACRO _place_of_cost(costs, bin, most) AS list_transform(
    [_count_under(
        costs, 1e-9 + least(most, greatest(most - bin / 2, coalesce(costs[$HEAD_TOKENS], most)))
    )],
    lambda _n: _n + (_n >= $HEAD_TOKENS)::INTEGER
        * least(greatest(coalesce((most - costs[_n + 1]) / bin + 0.5, 0), 0), 1)
)[1];

-- Adds what the rules look up in a tempered spectrum, and the gold token's scores.
CREATE MACRO _for_rules(source, temperature) AS TABLE
WITH _weighed AS NOT MATERIALIZED (
    SELECT *, list_transform(masses, lambda _m, _i: _m * costs[_i]) AS terms
    FROM tempered(source, temperature)
),
_summed AS NOT MATERIALIZED (
    SELECT *, running_totals(masses) AS mass_to, running_totals(counts) AS tokens_to,
        running_totals(terms) AS entropy_to, list_dot_product(masses, costs) AS mean_cost,
        logprob_sd / temperature AS sigma,
        list_dot_product(masses, [exp(-_c) FOR _c IN costs]) AS squares
    FROM _weighed
),
_placed AS NOT MATERIALIZED ( -- top_h looks at the 100 leading tokens, as in transformers
    SELECT *, least(place_of_total(tokens_to, 100), len(costs)) AS front,
        least(place_of_total(tokens_to, gold_rank - 1), len(costs)) AS gold_place,
        place_of_total(tokens_to, gold_rank) AS gold_end,
        place_of_total(tokens_to, sample_rank) AS sample_end,
        _place_of_cost(costs, bin, 2 * mean_cost - gold_cost) AS gold_mirror
    FROM _summed
),
_led AS NOT MATERIALIZED (
    SELECT * REPLACE (least(gold_end, front) AS gold_end, least(sample_end, front) AS sample_end),
        total_at(mass_to, front) AS leading_mass, ln(leading_mass) AS log_leading,
        greatest(total_at(entropy_to, front) + leading_mass * log_leading, 1e-300) AS front_entropy
    FROM _placed
),
_ready AS NOT MATERIALIZED (
    SELECT *, total_at(mass_to, gold_place) AS above, total_at(mass_to, gold_mirror) AS to_mirror,
        list_transform(range(1, ceil(front)::INTEGER + 2), lambda _i:
            (entropy_to[_i] + mass_to[_i] * log_leading) / front_entropy
        ) AS share_to,
        -- For each level above the mean: its mirror image, and minus the mass that lies between.
        list_transform(range(1, _count_under(costs, mean_cost) + 1), lambda _i:
            _place_of_cost(costs, bin, 2 * mean_cost - costs[_i] - 2e-9)
        ) AS mirrors,
        list_transform(mirrors, lambda _m, _i: mass_to[_i + 1] - total_at(mass_to, _m)) AS closer
    FROM _led
)
SELECT *, if(gold_rank > 100, 2, total_at(share_to, gold_end)) AS gold_share,
    CASE WHEN temperature = 1 THEN rule_scores(
        gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy, top1_mass,
        logprob_sd, simpson, gold_share
    ) ELSE rule_scores(
        -gold_cost, gold_rank, above,
        if(gold_cost < mean_cost, to_mirror - above - exp(-gold_cost), above - to_mirror),
        mean_cost, exp(-costs[1]), sigma, squares, gold_share
    ) END AS gold,
    rule_scores(
        sample_logprob, sample_rank, sample_mass_above, sample_typical_mass, entropy, top1_mass,
        logprob_sd, simpson, if(sample_rank > 100, 2, total_at(share_to, sample_end))
    ) AS sampled
FROM _ready;

-- Applies rules to spectra. `source` names a table from `spectral` with a further column
-- `settings`, a list of `rule` and `threshold`. For each position and setting it gives the
-- `cut_mass`, the `kept_size` (or unrounded, `kept_tokens`), the `entropy_after`, and whether the
-- gold and the sampled token are cut (`gold_cut`, `sample_cut`). `gold_cost` is the gold's
-- surprisal before the cut. By the spectrum, `gold_above` is the mass above the gold token,
-- `gold_level` is the probability of a token at its level, and `last_level` that of the last token
-- that is kept.
CREATE MACRO truncated(source, temperature) AS TABLE
WITH _each AS NOT MATERIALIZED (
    SELECT * EXCLUDE (settings), unnest(settings, recursive := true)
    FROM _for_rules(source, temperature)
),
-- A rule keeps the places from low to high. Only typical drops the most probable tokens, and it may
-- split the first level that it keeps.
_dropping AS NOT MATERIALIZED (
    SELECT *, if(rule = 'typical', _count_under(closer, 1e-12 - threshold), 0) AS dropped,
        dropped + CASE WHEN rule = 'typical' AND dropped < len(closer) THEN 1 - (
            ceil((threshold + closer[dropped + 1]) * exp(costs[dropped + 1])) / counts[dropped + 1]
        ).greatest(0).least(1) ELSE 0 END AS low
    FROM _each
),
-- Each rule looks one value up in one list.
_aimed AS NOT MATERIALIZED (
    SELECT *, CASE rule
        WHEN 'epsilon' THEN -ln(threshold)
        WHEN 'eta' THEN greatest(-ln(threshold), mean_cost - ln(threshold) / 2)
        WHEN 'min_p' THEN costs[1] - ln(threshold)
        WHEN 'top_a' THEN 2 * costs[1] - ln(threshold)
        WHEN 'top_n_sigma' THEN costs[1] + threshold * sigma
        WHEN 'p_less' THEN -ln(squares)
        WHEN 'typical' THEN total_at(mass_to, low) + threshold
        WHEN 'top_k' THEN floor(threshold)
        ELSE threshold
    END AS target
    FROM _dropping
),
_searched AS NOT MATERIALIZED (
    SELECT *, least(len(costs), CASE
        WHEN rule IN ('top_p', 'typical') THEN place_of_total(mass_to, target)
        WHEN rule = 'top_k' THEN place_of_total(tokens_to, target)
        WHEN rule = 'top_h' THEN place_of_total(share_to, target)
        ELSE _place_of_cost(costs, bin, target)
    END) AS place
    FROM _aimed
),
-- These rules stop after a whole token: top_h at the last that fits, and the others at the next.
_bounded AS NOT MATERIALIZED (
    SELECT *, counts[floor(place)::BIGINT + 1] AS size, (place - floor(place)) * size AS taken,
        floor(place) + coalesce(
            if(rule = 'top_h', ceil(taken - 1 + 1e-7), ceil(taken - 1e-7)) / size, 0
        ) AS whole,
        greatest(1, CASE rule
            WHEN 'top_p' THEN whole
            WHEN 'top_h' THEN least(whole, front)
            WHEN 'typical' THEN greatest(
                whole, if(dropped < len(closer), greatest(dropped + 1, mirrors[dropped + 1]), 0)
            )
            ELSE place
        END) AS high
    FROM _searched
),
_kept AS NOT MATERIALIZED (
    SELECT *, total_at(mass_to, high) - if(low > 0, total_at(mass_to, low), 0) AS kept_mass,
        total_at(tokens_to, high) - if(low > 0, total_at(tokens_to, low), 0) AS kept_tokens,
        total_at(entropy_to, high) - if(low > 0, total_at(entropy_to, low), 0) AS kept_entropy
    FROM _bounded
)
SELECT stratum, cluster_id, doc, pos, rule, threshold, gold_cost, gold_rank, kept_tokens,
    exp(-costs[least(floor(gold_place + 1e-9) + 1, len(costs))::BIGINT]) AS gold_level,
    above AS gold_above, exp(-costs[least(ceil(high), len(costs))::BIGINT]) AS last_level,
    least(greatest(1 - kept_mass, 0), 1) AS cut_mass, round(kept_tokens)::INTEGER AS kept_size,
    greatest(kept_entropy / kept_mass + ln(greatest(kept_mass, 1e-300)), 0) AS entropy_after,
    NOT survives(rule, threshold, gold) AS gold_cut,
    CASE WHEN temperature = 1 THEN NOT survives(rule, threshold, sampled) END AS sample_cut
FROM _kept;

-- Sums the rows of `truncated` up for each stratum and setting. It gives the mean `model_cut` and
-- `entropy_after`, the median `kept_size`, the counts of cut tokens, and two estimates: their share
-- `gold_cut`, and the `gap` from that to `model_cut`.
CREATE MACRO truncation_totals(source, temperature) AS TABLE
WITH _numbers AS ( -- a number takes less room than a stratum
    SELECT stratum, row_number() OVER () AS number
    FROM (SELECT DISTINCT stratum FROM query_table(source))
),
_cuts AS MATERIALIZED (
    SELECT number, cluster_id, rule, threshold, cut_mass, kept_size, entropy_after, gold_cut,
        sample_cut, is_ranked(stratum, doc, pos) AS ranked
    FROM truncated(source, temperature) JOIN _numbers USING (stratum)
),
_clusters AS (
    SELECT number, cluster_id, rule, threshold, count(*) AS n, sum(cut_mass) AS mass,
        count_if(gold_cut) AS gold, sum(sample_cut::INTEGER) AS sampled,
        sum(entropy_after) AS entropy
    FROM _cuts GROUP BY ALL
),
_sizes AS (
    SELECT number, (rule, threshold) AS setting, median(kept_size) AS kept_size
    FROM _cuts WHERE ranked GROUP BY number, rule, threshold
)
SELECT stratum, rule, threshold, kept_size, sum(n)::BIGINT AS tokens,
    sum(gold)::BIGINT AS gold_count, sum(sampled)::BIGINT AS model_count,
    sum(mass) / sum(n) AS model_cut, sum(entropy) / sum(n) AS entropy_after,
    share(gold, n, enough := sum(gold) >= 10) AS gold_cut,
    excess_share(mass, gold, n, true, stratum) AS gap
FROM _clusters c JOIN _numbers USING (number)
JOIN _sizes s ON s.number = c.number AND setting IS NOT DISTINCT FROM (rule, threshold)
GROUP BY stratum, rule, threshold, kept_size;

-- Finds the thresholds at which each rule cuts the mean masses in the list `cuts`, and gives them
-- as each stratum's new `settings`. It interpolates between the settings of `source`, which is as
-- for `truncated`, on a scale that makes the curve nearly straight. It never extrapolates.
CREATE MACRO settings_for(cuts, source, temperature) AS TABLE
WITH _means AS (
    SELECT stratum, rule, threshold, rule IN ('top_k', 'top_n_sigma') AS is_unbounded,
        avg(cut_mass) AS cut
    FROM truncated(source, temperature) GROUP BY ALL
),
_curves AS (
    SELECT stratum, rule, is_unbounded, unnest(cuts) AS wanted, list(
        {cut: cut, x: ln(if(is_unbounded, threshold, threshold / (1 - threshold)))}
        ORDER BY _limit(rule, threshold) DESC
    ) AS curve
    FROM _means GROUP BY stratum, rule, is_unbounded
),
_between AS (
    SELECT *, len([1 FOR _p IN curve IF _p.cut < wanted]).least(len(curve) - 1).greatest(1) AS n,
        (wanted - curve[n].cut) / nullif(curve[n + 1].cut - curve[n].cut, 0) AS part,
        curve[n].x + coalesce((curve[n + 1].x - curve[n].x) * least(greatest(part, 0), 1), 0) AS x
    FROM _curves
)
SELECT stratum, list({
    rule: rule,
    threshold: CASE WHEN rule = 'top_k' THEN round(exp(x)) WHEN is_unbounded THEN exp(x)
        ELSE 1 / (1 + exp(-x)) END
}) AS settings
FROM _between GROUP BY stratum;
