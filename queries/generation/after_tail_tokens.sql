-- Question: Does drawing one unlikely token derail the text that follows it?
-- Grain: pure samples or real continuations, judge and metric
-- Reading: At each position of a pure sample, tailwh draws two tokens: one goes into the sample,
--   and one is only recorded. If exactly one of them is unlikely, it is a coin toss whether the
--   sample got that one. This makes a fair experiment. after_tail is the metric's mean over the
--   next few tokens where the sample got the unlikely token. after_head is its mean where the
--   sample got the likely token, and effect is the first minus the second. For real text, the
--   comparison is fair only as far as the model is calibrated.
-- Formula: effect is the metric's mean over the tokens that follow a tail token, minus its mean
--   over those that follow a head token. The metrics are those of drift.
-- Needs: generated text (rows in steps)
-- Parameter span = 8: How many of the following tokens are averaged.
-- Check span: a whole number from 1 to 1000000
-- Parameter split = 1e-3: A token with a probability under this counts as unlikely, or in the tail.
-- Check split: above 0 and under 1
-- Output columns: run, judge, sampler, metric, tokens, after_tail, after_head, effect ± se,
--   judge_run, in_blocks, warning, subset
-- Row keys: metric
-- Subtracted too: after_tail, after_head
-- Table: run, judge, subset, metric, tokens, after_tail, after_head, effect, ci_low, ci_high
-- Chart: y=effect facet=metric null=0 y_label="after a tail token − after a head token"
-- Section: 19.2 Do errors feed on themselves
WITH texts AS (FROM sample_runs() WHERE role = 'real' OR temperature = 1),
marked AS (
    SELECT *, gold_prob < $split AND gold_rank > 1 AS is_tail,
        sample_prob < $split AND sample_rank > 1 AS control_is_tail
    FROM judged_tokens('texts')
),
followed AS (
    SELECT run, partner_run, member, doc, pos, is_tail, count(*) OVER w AS following, [
        sum(entropy) OVER w, sum(is_tail::DOUBLE) OVER w, sum(judge_loss) OVER w, sum(excess) OVER w
    ] AS totals
    FROM marked WINDOW w AS (
        PARTITION BY member, doc ORDER BY pos ROWS BETWEEN 1 FOLLOWING AND $span::INTEGER FOLLOWING
    )
    QUALIFY is_tail <> control_is_tail AND following > 0
),
clusters AS (
    SELECT stratum, member, k, cluster_id, count(*) AS events,
        sum(if(is_tail, totals[k], 0)) AS tail_total, sum(if(is_tail, following, 0)) AS tail_n,
        sum(if(is_tail, 0, totals[k])) AS head_total, sum(if(is_tail, 0, following)) AS head_n
    FROM sliced('followed', runs := NULL, tests_model := false), range(1, 5) metrics(k)
    WHERE totals[k] IS NOT NULL GROUP BY ALL
),
means AS (
    SELECT *, tail_total / nullif(tail_n, 0) AS of_tail, head_total / nullif(head_n, 0) AS of_head,
        if(k = 2, 1, 'inf'::DOUBLE) AS most
    FROM leaving_out('clusters', 'stratum, member, k')
),
effects AS (
    SELECT stratum, member, k, overall(events)::BIGINT AS tokens, overall(of_tail) AS after_tail,
        overall(of_head) AS after_head, jackknife(of_tail - of_head, -most, most) AS effect
    FROM means GROUP BY stratum, member, k, most
)
SELECT *, ['entropy', 'tail_share', 'judge_loss', 'excess'][k] AS metric, doubt AS warning
FROM effects JOIN texts USING (member) ORDER BY run, judge, stratum, k
