-- Question: How often does each sampler draw a token that the judge rules out?
-- Grain: generated run and judge
-- Reading: A token is impossible if the judge gives it a probability of exactly 0. Ordinary models
--   never do that, so the judge must be a function that knows the true distribution. share is the
--   share of drawn tokens that are impossible, which is 0 for a perfect model. valid is the share
--   of samples without any. To show whether one error leads to more, before_first is the rate of
--   impossible tokens up to and including a sample's first, and after_first is the rate after it.
-- Formula: share is the mean of [q = 0] over the drawn tokens. rise is after_first − before_first.
--   It is positive even if some prompts are merely harder than others. null_rise is the rise with
--   each sample's tokens shuffled, which keeps that cause and removes any effect of order. A
--   verdict needs both rise and rise − null_rise to be clearly on its side. A rate that simply
--   grows with the position gives the same verdict.
-- Needs: generated text (rows in steps)
-- Output columns: run, judge, sampler, tokens, sampler_entropy, share ± se, valid ±, before_first,
--   after_first, rise ±, null_rise, verdict, rule, setting, setup, judge_run, in_blocks, has_zeros,
--   warning, subset, experiment
-- Subtracted too: sampler_entropy, before_first, after_first, null_rise
-- Table: run, judge, subset, sampler_entropy, share, ci_low, ci_high, valid, before_first,
--   after_first
-- Chart: y=share x=sampler_entropy series=rule baseline=temperature facet=setup tag=setting
--   where=has_zeros null=0 null_label="a perfect model" y_label="share of impossible tokens"
--   x_label="sampler's entropy, nats"
-- Section: 16.15 Generated text
WITH texts AS (FROM sample_runs() WHERE role = 'generated'),
judged AS (
    SELECT run, partner_run, member, doc, pos, sampler_entropy, is_impossible,
        coalesce(pos > min(pos) FILTER (is_impossible) OVER w, false) AS is_later,
        count(*) OVER w AS length, count(*) FILTER (is_impossible) OVER w AS faults,
        row_number() OVER (w ORDER BY pos) - 1 AS earlier
    FROM judged_tokens('texts') WINDOW w AS (PARTITION BY member, doc)
),
samples AS (
    SELECT stratum, member, min(cluster_id) AS cluster_id, count(*) AS n,
        sum(sampler_entropy) AS entropy, sum(is_impossible::INTEGER) AS wrong,
        count_if(is_later) AS later, count_if(is_later AND is_impossible) AS wrong_later,
        -- What those counts would be on average with the sample's tokens shuffled.
        sum(faults / length) AS null_wrong, sum(any_among(earlier, length, faults)) AS null_later,
        sum(faults / length * any_among(earlier, length - 1, faults - 1)) AS null_wrong_later
    FROM sliced('judged', runs := NULL, tests_model := false) GROUP BY stratum, member, doc
),
clusters AS (
    SELECT stratum, member, cluster_id, count(*) AS drawn, sum((wrong = 0)::INTEGER) AS clean,
        sum(COLUMNS(* EXCLUDE (stratum, member, cluster_id)))
    FROM samples GROUP BY stratum, member, cluster_id
),
rates AS (
    SELECT *, (wrong - wrong_later) / nullif(n - later, 0) AS early,
        wrong_later / nullif(later, 0) AS late,
        null_wrong_later / nullif(null_later, 0)
            - (null_wrong - null_wrong_later) / nullif(n - null_later, 0) AS shuffled
    FROM leaving_out('clusters', 'stratum, member')
),
estimates AS (
    SELECT stratum, member, overall(n)::BIGINT AS tokens, overall(entropy / n) AS sampler_entropy,
        jackknife(wrong / n, 0, 1) AS share, jackknife(clean / drawn, 0, 1) AS valid,
        overall(early) AS before_first, overall(late) AS after_first,
        jackknife(late - early, -1, 1) AS rise, overall(shuffled) AS null_rise,
        jackknife(late - early - shuffled) AS beyond_null
    FROM rates GROUP BY stratum, member
)
SELECT * REPLACE (concat(setup, ': ' || stratum.subset) AS setup), doubt AS warning,
    CASE direction(rise) + direction(beyond_null)
        WHEN 2 THEN 'rises' WHEN -2 THEN 'falls' ELSE 'undecided' END AS verdict,
    bool_or(share.value > 0) OVER (PARTITION BY experiment, stratum.subset) AS has_zeros
FROM estimates JOIN texts USING (member)
ORDER BY texts.setup, experiment, stratum.place, temperature IS NULL, rule, sampler_entropy, run
