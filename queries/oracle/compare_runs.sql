-- Question: How do two runs on different texts differ, such as human and generated text?
-- Grain: pair of runs and metric
-- Reading: Each run's mean has its own clustered error, and the interval takes the two as
--   independent. For runs on the same text, compare_models pairs the tokens and is far sharper.
--   gap is the mean of g − Σp². tail_excess is the sampled tokens' share under 1e-4 less the real
--   ones'. Runs with different tokenizers get only bits_per_byte.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs
-- Table: run_a, run_b, subset, metric, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
CREATE MACRO compare_runs(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH means AS (
    SELECT m.*, tokenizer_id, corpus_id, model_revision FROM _run_metrics(runs, "by", cluster) m JOIN main.runs USING (run)
),
differences AS (
    SELECT a.run AS run_a, b.run AS run_b, metric, a.subset, a.tokens AS tokens_a, b.tokens AS tokens_b,
        a.bounds.value AS mean_a, b.bounds.value AS mean_b, _unpaired(a.bounds, b.bounds) AS difference,
        a.in_blocks OR b.in_blocks AS in_blocks, _warnings(coalesce(a.warning, b.warning), CASE
            WHEN a.corpus_id = b.corpus_id THEN 'some of these runs read the same text, which compare_models would pair.'
            WHEN a.model_revision <> b.model_revision THEN 'some of these runs differ in both model and text.'
        END) AS warning
    FROM means a JOIN means b USING (metric)
    WHERE _comes_before(a.run, b.run, runs) AND a.subset IS NOT DISTINCT FROM b.subset
        AND (a.tokenizer_id = b.tokenizer_id OR metric = 'bits_per_byte')
)
SELECT run_a, run_b, metric, tokens_a + tokens_b AS tokens, tokens_a, tokens_b, mean_a, mean_b,
    unnest(_main(difference, 'diff')), in_blocks, warning, subset
FROM differences ORDER BY run_a, run_b, subset, list_position(_metric_names(), metric);
