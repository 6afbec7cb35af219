-- Question: How much does a run's text repeat itself?
-- Grain: run; a judge's only if it is named
-- Reading: rep2, rep3 and rep4 are the shares of a document's runs of 2, 3 and 4 words that occurred
--   in it before. Words are split at whitespace. diversity is (1 − rep2)(1 − rep3)(1 − rep4), so 1
--   means no repetition. Longer documents repeat more: compare texts of like length.
--   Only the scored text counts, which in a conversation is the assistant's.
-- Formula: repN is 1 − (the distinct runs of N words in each document) / (all of them).
-- Imported: yes
-- Table: run, subset, documents, diversity, ci_low, ci_high, rep2, rep3, rep4
-- Chart: y=diversity y_label="diversity: 1 means no repeated phrase"
-- Section: 16.3 Generated text
CREATE MACRO repetition(runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH chosen AS NOT MATERIALIZED (
    FROM sliced('tokens', runs, "by", cluster, tests_model := false, "where" := "where")
    SEMI JOIN (FROM main.runs WHERE _wanted(run, role <> 'judge', runs)) USING (run)
)
SELECT stratum.run, documents, tokens, diversity.value AS diversity, diversity.se, diversity.ci_low, diversity.ci_high,
    rep2.value AS rep2, rep2.se AS rep2_se, rep2.ci_low AS rep2_ci_low, rep2.ci_high AS rep2_ci_high,
    rep3.value AS rep3, rep3.se AS rep3_se, rep3.ci_low AS rep3_ci_low, rep3.ci_high AS rep3_ci_high,
    rep4.value AS rep4, rep4.se AS rep4_se, rep4.ci_low AS rep4_ci_low, rep4.ci_high AS rep4_ci_high,
    stratum.in_blocks, stratum.warning, stratum.subset
FROM _repetition('chosen', runs, "by" IS NOT NULL OR "where" IS NOT NULL) ORDER BY stratum;
