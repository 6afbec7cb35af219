-- Question: Do tokens of each probability come as often as the model says?
-- Grain: run and decade of probability
-- Reading: Each row is about the tokens with a probability from prob_low to prob_high, so the last
--   rows describe the far tail. model_share is the total probability that the model gives to such
--   tokens. gold_share is the share of real tokens that are such tokens, and gold_count is their
--   number. If the model is right, the two shares are equal. Where exact is true, model_share is
--   added up from the stored spectra. Otherwise it is estimated from one token that was drawn from
--   the model at each position. A range with under 10 tokens in all has no interval, and a range in
--   which none is expected has no row.
-- Formula: gap is the mean of Σ p over the tokens in the range, minus the share of positions whose
--   g is in the range. Where exact is false, model_count is the number of control tokens in the
--   range.
-- Note: gap is model_share − gold_share. Above 0 the model gives those tokens too much, and below 0
--   too little.
-- Output columns: run, prob_low, prob_high, tokens, gold_count, model_count, gold_share,
--   model_share, gap ± se, in_blocks, exact, warning, subset
-- Row keys: prob_low
-- Subtracted too: gold_share, model_share
-- Table: run, subset, prob_low, prob_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="prob_high / sqrt(10)"
--   x_label="the token's probability" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="prob_high / sqrt(10)" x_label="the token's probability"
--   x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.1 Where in the tail
WITH exact_rows AS NOT MATERIALIZED (FROM spectral()),
-- Decade d has the probabilities from 10^−(d + 1) up to 10^−d. Decade 0 includes 1.
tallies AS (
    SELECT stratum, cluster_id, is_exact, count(*) AS n,
        least(greatest(ceil(-gold_logprob / ln(10)) - 1, 0), 300)::INTEGER AS gold_slice,
        least(greatest(ceil(-sample_logprob / ln(10)) - 1, 0), 300)::INTEGER AS model_slice
    FROM exact_or_sampled('exact_rows') GROUP BY ALL
),
levels AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, bin, unnest(logprobs) AS level, unnest(counts) AS size,
        generate_subscripts(counts, 1) AS number
    FROM exact_rows
),
-- A bin may reach from the decade of its upper edge into the next.
divided AS NOT MATERIALIZED (
    SELECT *, level_width(number, bin) AS width, size * exp(level) AS mass,
        least(greatest(ceil(-(level + width / 2) / ln(10)) - 1, 0), 299)::INTEGER AS upper,
        mass * share_under(level, width, -ln(10) * (upper + 1)) AS lower
    FROM levels
),
decade_masses AS (
    SELECT stratum, cluster_id, unnest([upper, upper + 1]) AS slice,
        unnest([sum(mass - lower), sum(lower)]) AS mass
    FROM divided GROUP BY stratum, cluster_id, upper
)
SELECT *, if(slice < 300, ('1e-' || (slice + 1))::DOUBLE, 0) AS prob_low,
    ('1e-' || slice)::DOUBLE AS prob_high
FROM slice_gaps('tallies', 'decade_masses') ORDER BY stratum, slice
