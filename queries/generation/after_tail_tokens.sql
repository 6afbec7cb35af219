-- Question: What follows a tail token, against what follows a head token in like contexts?
-- Grain: pure samples or real continuations, judge and metric
-- Reading: At each position of a pure sample, the token and its control are two draws from one
--   distribution. So where just one of them is in the tail, chance alone decided which one went into
--   the text. effect is the mean over the next tokens where it was the tail token, less that where it
--   was the head token. For real text the contexts are alike only as far as the model is calibrated.
-- Needs: generated text (rows in steps)
-- Parameter span: How many of the following tokens are averaged.
-- Parameter split: The probability under which the tail begins.
-- Table: run, judge, subset, metric, tokens, after_tail, after_head, effect, ci_low, ci_high
-- Chart: y=effect facet=metric null=0 y_label="after a tail token − after a head token"
-- Section: 19.2 Do errors feed on themselves
CREATE MACRO after_tail_tokens(runs := NULL, span := 8, split := 1e-3, "by" := NULL, cluster := NULL) AS TABLE
WITH texts AS (FROM _texts(runs) WHERE sampler IS NULL OR temperature = 1),
followed AS (
    SELECT run, judge_run, doc, pos, _in_tail(gold_prob, gold_rank, split) AS is_tail,
        count(*) OVER w AS following, [
            sum(entropy) OVER w, sum(_in_tail(gold_prob, gold_rank, split)::DOUBLE) OVER w,
            sum(judge_loss) OVER w, sum(excess) OVER w
        ] AS totals
    FROM _judged_tokens(runs) SEMI JOIN texts USING (run)
    WHERE _require_count(span, 'span', 1000000) AND _require_split(split)
    WINDOW w AS (
        PARTITION BY run, judge_run, doc ORDER BY pos ROWS BETWEEN 1 FOLLOWING AND span::INTEGER FOLLOWING
    )
    QUALIFY is_tail <> _in_tail(sample_prob, sample_rank, split) AND following > 0
),
clusters AS (
    SELECT run, judge_run, subset, in_blocks, warning, unit, k, count(*) AS events,
        sum(totals[k] * is_tail::INTEGER) AS a, sum(following * is_tail::INTEGER) AS n,
        sum(totals[k] * (NOT is_tail)::INTEGER) AS b, sum(following * (NOT is_tail)::INTEGER) AS m
    FROM _by_prompt('followed', NULL, "by", cluster, only_generated := true), range(1, 5) metrics(k)
    WHERE totals[k] IS NOT NULL GROUP BY ALL
),
left_out AS (
    SELECT *, _without(sum(a) OVER w, a, sum(n) OVER w, n) - _without(sum(b) OVER w, b, sum(m) OVER w, m) AS rest
    FROM clusters WINDOW w AS (PARTITION BY run, judge_run, subset, k)
),
estimates AS (
    SELECT run, judge_run, subset, in_blocks, warning, k, sum(events)::BIGINT AS tokens,
        sum(a) / nullif(sum(n), 0) AS after_tail, sum(b) / nullif(sum(m), 0) AS after_head,
        _jackknife(sum(a) / sum(n) - sum(b) / sum(m), list(rest)) AS difference
    FROM left_out GROUP BY run, judge_run, subset, in_blocks, warning, k
)
SELECT e.run, judge, sampler, ['entropy', 'tail_share', 'judge_loss', 'excess'][k] AS metric, tokens,
    after_tail, after_head, unnest(_main(difference, 'effect')), e.judge_run, in_blocks,
    _warnings(doubt, warning) AS warning, subset
FROM estimates e JOIN texts t ON t.run = e.run AND t.judge_run IS NOT DISTINCT FROM e.judge_run
ORDER BY e.run, judge, subset, k;
