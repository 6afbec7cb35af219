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
    WHEN 2 THEN 1 / (uniform + (seen - uniform) ^ 2 / (own - uniform))
    ELSE own / seen ^ 1.5
END;

-- A mean per token, or with `squared` the kurtosis from second and fourth moments.
CREATE MACRO _moment(squared, total, fourth, n) AS
    CASE WHEN squared THEN fourth * n / total ^ 2 ELSE total / n END;
