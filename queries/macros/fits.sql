-- Estimates that are functions of several sums. docs/theory.md derives them.

-- ln of the Renyi entropy is smooth in x = log2(beta). This quartic passes through its four
-- known values and has its known slope at beta = 1.
CREATE MACRO _renyi_fit(entropy, varentropy, half, two, three) AS list_transform(
    [{
        level: ln(entropy), slope: -ln(2) * varentropy / (2 * entropy),
        even: (ln(two) + ln(half)) / 2 - ln(entropy), odd: (ln(two) - ln(half)) / 2, far: ln(three)
    }],
    lambda k: [k.level, k.slope, k.even, k.odd - k.slope,
        (k.far - k.level - log2(3) * (k.slope + log2(3) * (k.even + log2(3) * (k.odd - k.slope))))
            / (log2(3) ^ 2 * (log2(3) ^ 2 - 1))]
)[1];

-- The mean surprisal, under the model, of tokens drawn from the model raised to the power 2^x.
CREATE MACRO _tempered_loss(k, x) AS
    exp(k[1] + x * (k[2] + x * (k[3] - k[5] + x * (k[4] + x * k[5]))))
    * (1 - (2 ^ -x - 1) / ln(2) * (k[2] + x * (2 * (k[3] - k[5]) + x * (3 * k[4] + x * 4 * k[5]))));

-- The temperature from 1/2 to 2 at which that equals the loss, by bisection.
CREATE MACRO _fit_temperature(loss, entropy, varentropy, half, two, three) AS
CASE WHEN least(entropy, varentropy, half, two, three) > 0 THEN list_transform(
    [{y: loss, k: _renyi_fit(entropy, varentropy, half, two, three)}],
    lambda fit: 2 ^ -list_reduce(
        list_transform(range(1, 33), lambda i: 0.5::DOUBLE ^ i),
        lambda x, step: x + sign(_tempered_loss(fit.k, x) - fit.y) * step,
        0::DOUBLE
    )
)[1] END;

-- An upper bound on the text's pooled Hill number of order k. The arguments are means: of
-- -ln g, g or g^2; of the model's entropy, sum of squares or sum of cubes; and of 1/V.
CREATE MACRO _diversity_bound(k, seen, own, uniform) AS CASE k
    WHEN 1 THEN exp(seen)
    WHEN 2 THEN 1 / (uniform + (seen - uniform) ^ 2 / nullif(own - uniform, 0))
    ELSE own / seen ^ 1.5
END;

-- The likeliest temperature is that at which tempered tokens lie as far under the top as gold ones.
-- A grid on a few positions finds it roughly, and the cumulants of all positions there refine it.
CREATE MACRO _likeliest_temperature(source) AS TABLE
WITH _deep AS NOT MATERIALIZED (
    SELECT *, logprobs[1] - gold_logprob AS gold_depth,
        list_transform(logprobs, lambda _l: logprobs[1] - _l) AS depths, counts::DOUBLE[] AS sizes
    FROM query_table(source)
),
_wholes AS (
    SELECT stratum, count(*) AS n, min(_priority(doc, pos)) AS first_priority,
        -avg(gold_logprob + entropy) AS excess
    FROM query_table(source) GROUP BY ALL
),
_grid AS (
    SELECT stratum, x, any_value(excess) AS excess,
        avg(list_dot_product(weights, depths) / list_sum(weights) - ln(top1_mass) - entropy) AS rise
    FROM (
        SELECT *, list_transform(depths, lambda _d, _i: sizes[_i] * exp(-beta * _d)) AS weights
        FROM (
            SELECT *, unnest(range(-12, 13)) / 4 AS x, 2 ^ x AS beta
            FROM _deep JOIN _wholes USING (stratum) WHERE _priority(doc, pos) * n < 2000 OR _priority(doc, pos) = first_priority
        )
    )
    GROUP BY stratum, x
),
_rough AS (
    SELECT stratum, 2 ^ coalesce(
        max(x + (rise - excess) / (rise - next) / 4) FILTER (rise >= excess AND next < excess),
        if(min(rise) >= any_value(excess), 3, -3)
    ) AS beta
    FROM (SELECT *, lead(rise) OVER (PARTITION BY stratum ORDER BY x) AS next FROM _grid) GROUP BY stratum
),
_clusters AS (
    SELECT stratum, beta, cluster_id, sum(m1 - gold_depth) AS k1,
        sum(m2 - m1 * m1) AS k2, sum(m3 - 3 * m2 * m1 + 2 * m1 ^ 3) AS k3
    FROM (
        SELECT *, list_sum(weights) AS total, list_dot_product(weights, depths) / total AS m1,
            list_dot_product(weights, squares) / total AS m2,
            list_dot_product(weights, list_transform(depths, lambda _d: _d * _d * _d)) / total AS m3
        FROM (
            SELECT *, list_transform(depths, lambda _d, _i: sizes[_i] * exp(-beta * _d)) AS weights,
                list_transform(depths, lambda _d: _d * _d) AS squares
            FROM _deep JOIN _rough USING (stratum)
        )
    )
    GROUP BY stratum, beta, cluster_id
)
SELECT stratum, _jackknife(_refined(beta, k1, k2, k3), left_out) AS fit
FROM _leaving_out('_clusters', 'stratum, beta') GROUP BY stratum;

-- One step of Halley's method from beta, as a temperature.
CREATE MACRO _refined(beta, k1, k2, k3) AS
    1 / if(abs(log2(beta)) >= 3, beta, least(greatest(beta + k1 / greatest(k2 - k1 * k3 / (2 * k2), k2 / 2), 0.125), 8));
