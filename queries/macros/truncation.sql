-- The truncation rules: whether one token survives, and which part of a spectrum does.

-- The third is the usual one. As text, since the sweep binds this some two hundred times.
CREATE MACRO _thresholds(rule_name) AS string_split(json_extract_string('{
    "top_k": "5 20 50 200 1000 5000", "top_p": "0.5 0.8 0.9 0.95 0.99 0.999",
    "epsilon": "1e-2 3e-3 6e-4 1e-4 1e-5 1e-6", "eta": "5e-2 1e-2 2e-3 3e-4 1e-5 1e-6",
    "typical": "0.2 0.5 0.9 0.95 0.99 0.999", "min_p": "0.3 0.1 0.05 0.01 1e-3 1e-4",
    "top_n_sigma": "0.25 0.5 1 2 3 4", "top_a": "0.8 0.5 0.2 0.05 0.01 1e-3",
    "top_h": "0.2 0.3 0.4 0.6 0.8 0.95"
}', rule_name), ' ')::DOUBLE[];

CREATE MACRO _adjustable_rules() AS
    ['top_k', 'top_p', 'epsilon', 'eta', 'typical', 'min_p', 'top_n_sigma', 'top_a', 'top_h'];

CREATE MACRO _swept_settings() AS list_append(
    flatten(list_transform(_adjustable_rules(), lambda _r:
        list_transform(_thresholds(_r), lambda _t: {rule: _r, threshold: _t})
    )),
    {rule: 'p_less', threshold: NULL}
);

-- A token's score under each rule. It survives if that is within the rule's limit, and most rules
-- spare the top token. entropy_share is its running share of the 100 leading tokens' entropy.
CREATE MACRO _candidate(
    logprob, rank, mass_above, typical_mass, entropy, top1_mass, logprob_sd, simpson, entropy_share
) AS {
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

CREATE MACRO _limit(rule_name, threshold) AS CASE
    WHEN rule_name IN ('epsilon', 'eta', 'min_p', 'top_a') THEN -ln(threshold)
    ELSE coalesce(threshold, 0)
END;

CREATE MACRO _survives(rule_name, threshold, t) AS _limit(rule_name, threshold) >= CASE rule_name
    WHEN 'top_k' THEN t.top_k WHEN 'top_p' THEN t.top_p WHEN 'typical' THEN t.typical
    WHEN 'epsilon' THEN t.epsilon WHEN 'eta' THEN t.eta WHEN 'min_p' THEN t.min_p WHEN 'top_a' THEN t.top_a
    WHEN 'p_less' THEN t.p_less WHEN 'top_n_sigma' THEN t.top_n_sigma WHEN 'top_h' THEN t.top_h
END;

-- Aggregates: how many gold and sampled tokens a rule cuts, at one threshold or at each.
CREATE MACRO _cut(r, threshold, gold, sampled) AS {
    rule: r, threshold: threshold::DOUBLE,
    gold: count_if(gold[r] > _limit(r, threshold)), sampled: count_if(sampled[r] > _limit(r, threshold))
};
CREATE MACRO _sweep(r, gold, sampled) AS [
    _cut(r, _thresholds(r)[1], gold, sampled), _cut(r, _thresholds(r)[2], gold, sampled),
    _cut(r, _thresholds(r)[3], gold, sampled), _cut(r, _thresholds(r)[4], gold, sampled),
    _cut(r, _thresholds(r)[5], gold, sampled), _cut(r, _thresholds(r)[6], gold, sampled)
];

-- Adds what the rules look up in a tempered spectrum, and the gold and sampled candidates.
CREATE MACRO _for_rules(source, temperature) AS TABLE
WITH _weighed AS NOT MATERIALIZED (
    SELECT *, list_transform(masses, lambda _m, _i: _m * costs[_i]) AS terms
    FROM (SELECT *, _masses(costs, counts) AS masses FROM _tempered(source, temperature))
),
_summed AS NOT MATERIALIZED (
    SELECT *, _running(masses) AS mass_to, _running(counts) AS tokens_to, _running(terms) AS entropy_to,
        list_dot_product(masses, costs) AS mean_cost, logprob_sd / temperature AS sigma,
        list_dot_product(masses, list_transform(costs, lambda _c: exp(-_c))) AS squares
    FROM _weighed
),
_led AS NOT MATERIALIZED (
    SELECT *, _total_at(mass_to, front) AS leading_mass, ln(leading_mass) AS log_leading,
        greatest(_total_at(entropy_to, front) + leading_mass * log_leading, 1e-300) AS leading_entropy
    FROM (
        SELECT *, least(_place_of_total(tokens_to, gold_rank - 1), len(costs)) AS gold_place,
            least(_place_of_total(tokens_to, gold_rank), front) AS gold_end,
            least(_place_of_total(tokens_to, sample_rank), front) AS sample_end,
            _place_of_cost(costs, bin, 2 * mean_cost - gold_cost) AS gold_mirror
        -- top_h looks at the 100 leading tokens, as in transformers.
        FROM (SELECT *, least(_place_of_total(tokens_to, 100), len(costs)) AS front FROM _summed)
    )
),
_ready AS NOT MATERIALIZED (
    SELECT *, _total_at(mass_to, gold_place) AS above, _total_at(mass_to, gold_mirror) AS to_mirror,
        list_transform(range(1, ceil(front)::INTEGER + 2), lambda _i:
            (entropy_to[_i] + mass_to[_i] * log_leading) / leading_entropy
        ) AS share_to,
        -- For each level above the mean: its mirror image, and minus the mass that lies between.
        list_transform(range(1, _count_under(costs, mean_cost) + 1), lambda _i:
            _place_of_cost(costs, bin, 2 * mean_cost - costs[_i] - 2e-9)
        ) AS mirrors,
        list_transform(mirrors, lambda _m, _i: mass_to[_i + 1] - _total_at(mass_to, _m)) AS closer
    FROM _led
)
SELECT *, if(gold_rank > 100, 2, _total_at(share_to, gold_end)) AS gold_share,
    CASE WHEN temperature = 1 THEN _candidate(
        gold_logprob, gold_rank, gold_mass_above, gold_typical_mass, entropy, top1_mass, logprob_sd,
        simpson, gold_share
    ) ELSE _candidate(
        -gold_cost, gold_rank, above,
        if(gold_cost < mean_cost, to_mirror - above - exp(-gold_cost), above - to_mirror),
        mean_cost, exp(-costs[1]), sigma, squares, gold_share
    ) END AS gold,
    _candidate(
        sample_logprob, sample_rank, sample_mass_above, sample_typical_mass, entropy, top1_mass, logprob_sd,
        simpson, if(sample_rank > 100, 2, _total_at(share_to, sample_end))
    ) AS sampled
FROM _ready;

-- A row for each position and each of its `settings`. A rule keeps the places from low to high.
CREATE MACRO _truncated(source, temperature) AS TABLE
WITH _each AS NOT MATERIALIZED (
    SELECT * EXCLUDE (settings), unnest(settings, recursive := true) FROM _for_rules(source, temperature)
),
-- Only typical drops the most probable tokens. It may split the first level that it keeps.
_dropping AS NOT MATERIALIZED (
    SELECT *, if(rule = 'typical', _count_under(closer, 1e-12 - threshold), 0) AS dropped,
        CASE WHEN rule = 'typical' AND dropped < len(closer) THEN 1 - _clamped(
            ceil((threshold + closer[dropped + 1]) * exp(costs[dropped + 1])) / counts[dropped + 1]
        ) ELSE 0 END + dropped AS low
    FROM _each
),
-- Each rule looks one value up in one list.
_searched AS NOT MATERIALIZED (
    SELECT *, least(len(costs), CASE
        WHEN rule IN ('top_p', 'typical') THEN _place_of_total(mass_to, target)
        WHEN rule = 'top_k' THEN _place_of_total(tokens_to, target)
        WHEN rule = 'top_h' THEN _place_of_total(share_to, target)
        ELSE _place_of_cost(costs, bin, target)
    END) AS place
    FROM (
        SELECT *,
            CASE rule
                WHEN 'epsilon' THEN -ln(threshold)
                WHEN 'eta' THEN greatest(-ln(threshold), mean_cost - ln(threshold) / 2)
                WHEN 'min_p' THEN costs[1] - ln(threshold)
                WHEN 'top_a' THEN 2 * costs[1] - ln(threshold)
                WHEN 'top_n_sigma' THEN costs[1] + threshold * sigma
                WHEN 'p_less' THEN -ln(squares)
                WHEN 'typical' THEN _total_at(mass_to, low) + threshold
                WHEN 'top_k' THEN floor(threshold)
                ELSE threshold
            END AS target
        FROM _dropping
    )
),
_bounded AS NOT MATERIALIZED (
    SELECT *, greatest(1, CASE rule
        WHEN 'top_p' THEN _whole_tokens(counts, place, 0)
        WHEN 'top_h' THEN least(_whole_tokens(counts, place, 1), front)
        WHEN 'typical' THEN greatest(
            _whole_tokens(counts, place, 0), if(dropped < len(closer), greatest(dropped + 1, mirrors[dropped + 1]), 0)
        )
        ELSE place
    END) AS high
    FROM _searched
),
_kept AS NOT MATERIALIZED (
    SELECT *, _between(mass_to, low, high) AS kept_mass, _between(tokens_to, low, high) AS kept_tokens,
        _between(entropy_to, low, high) AS kept_entropy
    FROM _bounded
)
SELECT stratum, cluster_id, doc, pos, output_rows, rule, threshold,
    _clamped(1 - kept_mass) AS cut_mass, round(kept_tokens)::INTEGER AS kept_size,
    greatest(kept_entropy / kept_mass + ln(greatest(kept_mass, 1e-300)), 0) AS entropy_after,
    NOT _survives(rule, threshold, gold) AS gold_cut,
    CASE WHEN temperature = 1 THEN NOT _survives(rule, threshold, sampled) END AS sample_cut
FROM _kept;

CREATE MACRO _between(running, low, high) AS _total_at(running, high) - if(low > 0, _total_at(running, low), 0);

-- The rows of _truncated, summed up for each setting.
CREATE MACRO _truncation_estimates(source, temperature) AS TABLE
WITH _numbers AS (SELECT stratum, row_number() OVER () AS number FROM (SELECT DISTINCT stratum FROM query_table(source))),
_rows AS MATERIALIZED (
    SELECT number, cluster_id, rule, threshold, cut_mass, kept_size, entropy_after,
        gold_cut, sample_cut, _in_percentiles(doc, pos, output_rows) AS ranked
    FROM _truncated(source, temperature) JOIN _numbers USING (stratum)
),
_clusters AS (
    SELECT number, rule, threshold, count(*) AS n, sum(cut_mass) AS mass, count_if(gold_cut) AS gold,
        sum(sample_cut::INTEGER) AS sampled, sum(entropy_after) AS entropy
    FROM _rows GROUP BY number, cluster_id, rule, threshold
),
_sizes AS (
    SELECT number, rule, threshold AS its_threshold, median(kept_size) AS kept_size FROM _rows
    WHERE ranked GROUP BY ALL
),
_estimates AS (
    SELECT number, rule, threshold, sum(n)::BIGINT AS tokens, sum(gold)::BIGINT AS gold_count,
        sum(sampled)::BIGINT AS model_count, sum(mass) / sum(n) AS model_cut, sum(entropy) / sum(n) AS entropy_after,
        _share(gold, n) AS gold_cut, _ratio(mass - gold, n) AS excess
    FROM _clusters GROUP BY number, rule, threshold
)
SELECT * EXCLUDE (number, its_threshold, excess),
    _for_share(excess, true, tokens / stratum.samples, gold_count + tokens * model_cut, model_cut) AS gap
FROM _estimates JOIN _sizes USING (number, rule) JOIN _numbers USING (number)
WHERE threshold IS NOT DISTINCT FROM its_threshold;

-- Each rule's thresholds, from those that cut nothing at 0 to the strictest at 1.
CREATE MACRO _threshold_at(rule_name, strictness) AS CASE
    WHEN rule_name = 'top_k' THEN round(exp(13 * (1 - strictness)))
    WHEN rule_name = 'top_n_sigma' THEN exp(3 - 11 * strictness)
    WHEN rule_name IN ('top_p', 'typical', 'top_h') THEN 1 / (1 + exp(20 * strictness - 12))
    ELSE 1 / (1 + exp(22 - 28 * strictness))
END;

-- For each rule, the mean cut at each threshold in `settings`, on a scale that makes it nearly linear.
CREATE MACRO _cut_curves(source, temperature) AS TABLE
SELECT stratum, rule, list({cut: cut, x: if(rule IN ('top_k', 'top_n_sigma'), ln(threshold), ln(threshold / (1 - threshold)))}
    ORDER BY _limit(rule, threshold) DESC) AS curve
FROM (
    SELECT stratum, rule, threshold, avg(cut_mass) AS cut
    FROM _truncated(source, temperature) GROUP BY ALL
)
GROUP BY stratum, rule;

-- The threshold at which such a curve reaches a cut, or its nearer end.
CREATE MACRO _threshold_for(rule_name, curve, wanted) AS list_transform(
    list_transform(
        [greatest(least(len(list_filter(curve, lambda _p: _p.cut < wanted)), len(curve) - 1), 1)],
        lambda _n: curve[_n].x + coalesce(
            (curve[_n + 1].x - curve[_n].x) * _clamped((wanted - curve[_n].cut) / nullif(curve[_n + 1].cut - curve[_n].cut, 0)), 0
        )
    ),
    lambda _x: CASE rule_name WHEN 'top_k' THEN round(exp(_x)) WHEN 'top_n_sigma' THEN exp(_x) ELSE 1 / (1 + exp(-_x)) END
)[1];
