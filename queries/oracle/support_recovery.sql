-- Question: Can one threshold remove all the tokens that the oracle rules out?
-- Grain: run and oracle
-- Reading: The oracle rules out a token if it gives it less than the support floor, 1e-7 by
--   default. outside_mass is the probability that the model gives to such tokens. To remove them
--   all, a threshold must reach the likeliest of them, and threshold_median is the median of that
--   threshold over positions. Good tokens go too, and lost_mass is the oracle's probability on all
--   that is removed. Subtracting uniform noise could remove the same tokens. unmixing_median is the
--   share of noise that this would take, and impossible_share is how often that share would be 1 or
--   more, which cannot be.
-- Formula: The threshold is the largest p where q < support_floor. Over the tokens with p at or
--   under it, lost_mass is the mean of Σ q, and cut_mass is the mean of Σ p. unmixing is
--   V · threshold. impossible_mass is Σ p where q is exactly 0.
-- Needs: an oracle (rows in pairs)
-- Output columns: run, oracle_run, tokens, support_floor, threshold_median, threshold_max,
--   lost_mass ± se, cut_mass ±, outside_mass ±, unmixing_median, impossible_share ±, in_blocks,
--   warning, subset, impossible_mass ±
-- Subtracted too: threshold_median, threshold_max, unmixing_median
-- Table: run, oracle_run, subset, threshold_median, lost_mass, ci_low, ci_high, outside_mass,
--   unmixing_median, impossible_share
-- Chart: y=lost_mass y_label="oracle mass lost"
-- Chart: y=impossible_share y_label="positions beyond un-mixing"
-- Section: 14 Recovering the support
WITH known AS NOT MATERIALIZED (
    SELECT *, support_size * support_threshold AS unmixing
    FROM sliced('pairs', tests_model := false) WHERE support_lost_mass IS NOT NULL
),
clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(support_lost_mass) AS lost,
        sum(outside_mass) AS outside, sum(support_cut_mass) AS cut,
        count_if(unmixing >= 1) AS beyond, sum(impossible_mass) AS zeros,
        count(impossible_mass) AS with_zeros
    FROM known GROUP BY ALL
),
means AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, share(lost, n) AS lost_mass,
        share(cut, n) AS cut_mass, share(outside, n) AS outside_mass,
        share(beyond, n) AS impossible_share, share(zeros, with_zeros) AS impossible_mass
    FROM clusters GROUP BY stratum
),
thresholds AS (
    SELECT stratum, any_value(support_floor) AS support_floor,
        max(support_threshold) AS threshold_max,
        median(support_threshold::FLOAT) FILTER (is_ranked(stratum, doc, pos))::DOUBLE
            AS threshold_median,
        median(unmixing::FLOAT) FILTER (is_ranked(stratum, doc, pos))::DOUBLE AS unmixing_median
    FROM known GROUP BY stratum
)
SELECT *, rank_warning(stratum) AS warning
FROM means JOIN thresholds USING (stratum) ORDER BY stratum
