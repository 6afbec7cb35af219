-- Question: Do unlikely tokens get more probability than they deserve, and how far down?
-- Grain: run and decade of probability
-- Reading: model_share is the mass that the model puts on tokens in a decade, and gold_share the
--   share of real tokens that fall there: the mass that belongs there. Where exact is true,
--   model_share comes from spectra. Elsewhere it is the share of sampled tokens, which model_count
--   counts. Under 10 events in all there is no interval, and with none expected there is no row.
-- Formula: gap is the mean of Σ p over the tokens in the decade, less the share of positions whose
--   g is in it.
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
    runs := NULL, "by" := NULL, cluster := NULL, exact := NULL, positions := 100000, "where" := NULL
) AS TABLE
WITH spectral AS NOT MATERIALIZED (FROM _for_exact(runs, exact, positions, "by", cluster, "where")),
counts AS (
    SELECT stratum, cluster_id, is_exact, _decade(gold_logprob, 300) AS gold_slice, _decade(sample_logprob, 300) AS model_slice,
        count(*) AS n
    FROM _exact_or_sampled('spectral', runs, exact, positions, "by", cluster, "where") GROUP BY ALL
),
levels AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, unnest(logprobs) AS level, unnest(counts) AS size, generate_subscripts(counts, 1) AS index
    FROM spectral
),
-- A bin may reach from the decade of its upper edge into the next.
divided AS NOT MATERIALIZED (
    SELECT *, _decade(level + (index > _head_tokens())::INTEGER * _bin_width() / 2, 299) AS upper,
        size * exp(level) AS mass, mass * _share_under(level, index, -ln(10) * (upper + 1), _bin_width()) AS lower
    FROM levels
),
masses AS (
    SELECT stratum, cluster_id, unnest([upper, upper + 1]) AS slice, unnest([sum(mass - lower), sum(lower)]) AS mass
    FROM divided GROUP BY stratum, cluster_id, upper
)
SELECT stratum.run, _decade_low(slice, 300) AS prob_low, _decade_high(slice) AS prob_high,
    tokens, gold_count, model_count, gold_share, model_share, gap.value AS gap, gap.se, gap.ci_low, gap.ci_high,
    stratum.in_blocks, is_exact AS exact, stratum.warning, stratum.subset
FROM _slices('counts', 'masses') ORDER BY stratum, slice;
