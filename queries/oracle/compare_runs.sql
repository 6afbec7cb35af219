-- Question: How do two runs on different texts differ, such as human and generated text?
-- Grain: pair of runs and metric
-- Reading: Each run's mean has its own clustered error, and the interval takes the two as
--   independent. For runs on the same text, compare_models pairs the tokens and is far sharper.
--   gap is the mean of g − Σp². tail_excess is the sampled tokens' share under 1e-4 less the real
--   ones'. Runs with different tokenizers get only bits_per_byte. where picks each run's own rows.
-- Formula: diff is mean_b − mean_a, and its variance is the sum of theirs.
-- Note: diff is mean_b − mean_a.
-- Needs: two runs
-- Imported: yes
-- Table: run_a, run_b, subset, metric, mean_a, mean_b, diff, ci_low, ci_high
-- Chart: y=diff y_label="second run − first run" null=0 facet=metric
CREATE MACRO compare_runs(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH means AS (
    SELECT m.*, tokenizer_id, corpus_id, model_id
    FROM _run_metrics(runs, "by", cluster, "where") m JOIN main.runs r ON r.run = stratum.run
),
differences AS (
    SELECT a.stratum AS of_a, b.stratum AS of_b, name AS metric, a.tokens AS tokens_a, b.tokens AS tokens_b,
        a.bounds.value AS mean_a, b.bounds.value AS mean_b,
        _within(_unpaired(a.bounds, b.bounds), -_difference_range(name), _difference_range(name)) AS difference, CASE
            WHEN a.corpus_id = b.corpus_id THEN 'some of these runs read the same text, which compare_models would pair.'
            WHEN a.model_id <> b.model_id THEN 'some of these runs differ in both model and text.'
        END AS doubt
    FROM means a JOIN means b USING (name)
    WHERE _comes_before(a.stratum.run, b.stratum.run, runs) AND a.stratum.subset IS NOT DISTINCT FROM b.stratum.subset
        AND name <> 'tail_mass' AND (a.tokenizer_id = b.tokenizer_id OR name = 'bits_per_byte')
)
SELECT of_a.run AS run_a, of_b.run AS run_b, metric, tokens_a + tokens_b AS tokens, tokens_a, tokens_b, mean_a, mean_b,
    difference.value AS diff, difference.se, difference.ci_low, difference.ci_high,
    of_a.in_blocks OR of_b.in_blocks AS in_blocks, _warnings(coalesce(of_a.warning, of_b.warning), doubt) AS warning, of_a.subset
FROM differences ORDER BY run_a, run_b, of_a, list_position(_metric_names(), metric);
