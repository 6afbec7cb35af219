-- Question: How do runs on different texts differ, such as human and generated text?
-- Grain: pair of runs and metric
-- Reading: mean_a and mean_b are each run's mean of a metric, on its own text. Nothing can be
--   paired, so the interval treats the two runs as independent. For runs on the same text,
--   compare_models gives far narrower intervals. The metric gap is the real tokens' probability
--   minus the probability that the model expects: above 0 the model is too flat, and below 0 it is
--   too sure. tail_excess is above 0 if the model draws tokens under 1e-4 more often than the text
--   has them. Runs with different tokenizers are compared only in bits_per_byte.
-- Formula: diff is mean_b − mean_a, and its variance is the sum of their variances. gap is the mean
--   of g − Σp². tail_excess is the share of control tokens under 1e-4 minus the share of gold
--   tokens under 1e-4. The parameter where picks each run's rows separately.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs (runs with others)
-- Imported: yes
-- Output columns: run_a, run_b, metric, tokens, tokens_a, tokens_b, mean_a, mean_b, diff ± se,
--   in_blocks, warning, subset
-- Table: run_a, run_b, subset, metric, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
WITH means AS (
    SELECT m.*, run, place, tokenizer_id, corpus_id, model_id
    FROM run_means() m JOIN chosen_runs() ON run = stratum.run WHERE metric <> 'tail_mass'
),
compared AS (
    SELECT a.run AS run_a, b.run AS run_b, metric, a.number,
        a.tokens AS tokens_a, b.tokens AS tokens_b, a.mean AS a, b.mean AS b,
        struct_update(
            a.stratum, in_blocks := a.stratum.in_blocks OR b.stratum.in_blocks,
            warning := coalesce(a.stratum.warning, b.stratum.warning)
        ) AS stratum,
        CASE
            WHEN a.corpus_id = b.corpus_id
                THEN 'some of these runs read the same text. For those, compare_models is sharper.'
            WHEN a.model_id <> b.model_id THEN 'some of these runs differ in both model and text.'
        END AS warning
    FROM means a JOIN means b USING (metric)
    WHERE a.place < b.place AND a.stratum.subset IS NOT DISTINCT FROM b.stratum.subset
        AND (a.tokenizer_id = b.tokenizer_id OR metric = 'bits_per_byte')
)
SELECT *, tokens_a + tokens_b AS tokens, a.value AS mean_a, b.value AS mean_b, struct_update(
    a, value := nullif(b.value - a.value, 'nan'::DOUBLE), se := sqrt(a.se ^ 2 + b.se ^ 2),
    low := a.low - a.high, high := a.high - a.low,
    df := floor(1e-9 + coalesce( -- Welch's degrees of freedom
        (a.se ^ 2 + b.se ^ 2) ^ 2 / nullif(a.se ^ 4 / a.df + b.se ^ 4 / b.df, 0), 2
    ))::BIGINT
) AS diff
FROM compared ORDER BY run_a, run_b, stratum, number
