-- Question: What follows a tail token, against what follows a head token in like contexts?
-- Grain: pure samples or real continuations, judge and metric
-- Reading: At each position of a pure sample, the token and its control are two draws from one
--   distribution. So where just one of them is in the tail, chance alone decided which one went into
--   the text. effect is the mean over the next tokens where it was the tail token, less that where it
--   was the head token. For real text the contexts are alike only as far as the model is calibrated.
-- Formula: effect is the metric's mean over the tokens that follow a tail token, less that after a
--   head token.
-- Needs: generated text (rows in steps)
-- Parameter span: How many of the following tokens are averaged.
-- Parameter split: The probability under which the tail begins.
-- Table: run, judge, subset, metric, tokens, after_tail, after_head, effect, ci_low, ci_high
-- Chart: y=effect facet=metric null=0 y_label="after a tail token − after a head token"
-- Section: 19.2 Do errors feed on themselves
CREATE MACRO after_tail_tokens(
    runs := NULL, span := 8, split := 1e-3, "by" := NULL, cluster := NULL, "where" := NULL
) AS TABLE
WITH texts AS (FROM _texts(runs) WHERE role = 'real' OR temperature = 1),
followed AS (
    SELECT run, _partner, doc, pos, _in_tail(gold_prob, gold_rank, split) AS is_tail, count(*) OVER w AS following, [
            sum(entropy) OVER w, sum(_in_tail(gold_prob, gold_rank, split)::DOUBLE) OVER w,
            sum(judge_loss) OVER w, sum(excess) OVER w
        ] AS totals
    FROM _judged_tokens(runs) SEMI JOIN texts USING (run)
    WHERE _require_count(span, 'span', 1000000) AND _require_split(split)
    WINDOW w AS (PARTITION BY run, judge_run, doc ORDER BY pos ROWS BETWEEN 1 FOLLOWING AND span::INTEGER FOLLOWING)
    QUALIFY is_tail <> _in_tail(sample_prob, sample_rank, split) AND following > 0
),
clusters AS (
    SELECT stratum, cluster_id, k, count(*) AS events,
        sum(if(is_tail, totals[k], 0)) AS tail_total, sum(if(is_tail, following, 0)) AS tail_n,
        sum(if(is_tail, 0, totals[k])) AS head_total, sum(if(is_tail, 0, following)) AS head_n
    FROM sliced('followed', NULL, "by", cluster, tests_model := false, "where" := "where"), range(1, 5) metrics(k)
    WHERE totals[k] IS NOT NULL GROUP BY ALL
),
means AS (
    SELECT *, tail_total / nullif(tail_n, 0) AS of_tail, head_total / nullif(head_n, 0) AS of_head,
        if(k = 2, 1, 'inf'::DOUBLE) AS reach
    FROM _leaving_out('clusters', 'stratum, k')
),
estimates AS (
    SELECT stratum, k, _overall(events, left_out)::BIGINT AS tokens,
        _overall(of_tail, left_out) AS after_tail, _overall(of_head, left_out) AS after_head,
        _within(_jackknife(of_tail - of_head, left_out), -reach, reach) AS difference
    FROM means GROUP BY stratum, k, reach
)
SELECT run, judge, sampler, ['entropy', 'tail_share', 'judge_loss', 'excess'][k] AS metric, tokens, after_tail, after_head,
    difference.value AS effect, difference.se, difference.ci_low, difference.ci_high,
    judge_run, stratum.in_blocks, _warnings(doubt, stratum.warning) AS warning, stratum.subset
FROM estimates JOIN texts ON _is_about(stratum, run, judge_run) ORDER BY run, judge, stratum, k;
