-- Question: Do unlikely tokens get more probability than they deserve, and how far down?
-- Grain: run and decade of probability
-- Reading: model_share is the mass that the model puts on tokens in a decade, and gold_share the
--   share of real tokens that fall there: the mass that belongs there. Where exact is true,
--   model_share comes from spectra. Elsewhere it is the share of sampled tokens, which model_count
--   counts. Under 10 events in all there is no interval, and with none expected there is no row.
-- Note: gap is model_share − gold_share: above 0, the model puts too much mass there.
-- Table: run, subset, prob_low, prob_high, gold_count, gold_share, model_share, gap, ci_low,
--   ci_high, exact
-- Chart: y=gap y_label="excess mass: model − real text" null=0 x="prob_high / sqrt(10)"
--   x_label="the token's probability" x_scale=log where="ci_low IS NOT NULL"
-- Chart: y=gap y_label="that excess, over the mean of the two" null=0
--   per="(gold_share + model_share) / 2" x="prob_high / sqrt(10)" x_label="the token's probability"
--   x_scale=log where="ci_low IS NOT NULL"
-- Section: 6.1 Where in the tail
CREATE MACRO tail_calibration(
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000
) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster)),
counts AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), _cell, is_exact, count(*) AS n,
        _decade(gold_logprob, 300) AS gold_slice, _decade(sample_logprob, 300) AS model_slice
    FROM _exact_or_sampled('spectral', runs, exact, positions, "by", cluster)
    GROUP BY run, _cell, is_exact, gold_slice, model_slice
),
levels AS NOT MATERIALIZED (
    SELECT run, _cell, unnest(logprobs) AS level, unnest(counts) AS size, generate_subscripts(counts, 1) AS index
    FROM spectral
),
-- A bin may reach from the decade of its upper edge into the next.
masses AS (
    SELECT run, _cell, unnest([upper, upper + 1]) AS slice, unnest([sum(mass - lower), sum(lower)]) AS mass
    FROM (
        SELECT *, _decade(level + (index > _head_tokens())::INTEGER * _bin_width() / 2, 299) AS upper,
            size * exp(level) AS mass, mass * _share_under(level, index, -ln(10) * (upper + 1), _bin_width()) AS lower
        FROM levels
    )
    GROUP BY run, _cell, upper
)
SELECT run, _decade_low(slice, 300) AS prob_low, _decade_high(slice) AS prob_high,
    * EXCLUDE (run, slice)
FROM _slices('counts', 'masses') ORDER BY run, subset, slice;
