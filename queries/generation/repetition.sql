-- Question: How much does a run's text repeat itself?
-- Grain: run, generated or not
-- Reading: rep2, rep3 and rep4 are the shares of a document's runs of 2, 3 and 4 words that occurred
--   in it before. Words are split at whitespace. diversity is (1 − rep2)(1 − rep3)(1 − rep4), so 1
--   means no repetition. Longer documents repeat more: compare texts of like length.
-- Table: run, subset, documents, diversity, ci_low, ci_high, rep2, rep3, rep4
-- Chart: y=diversity y_label="diversity: 1 means no repeated phrase"
-- Section: 16.3 Generated text
CREATE MACRO repetition(runs := NULL, "by" := NULL, cluster := NULL) AS TABLE
FROM _repetition(runs, "by", cluster, false);
