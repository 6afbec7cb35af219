-- Question: How much more precise is min_p than each other rule, at the same valid diversity?
-- Takes a baseline: no
-- Output columns: run, rule, lead ± se, subset
WITH matched AS (
    FROM ref('valid_answers', diversity := 0.9)
)
SELECT stratum, other.rule, paired_difference(ours.precision, other.precision) AS lead
FROM matched ours JOIN matched other USING (stratum)
WHERE ours.rule = 'min_p' AND other.rule <> 'min_p' ORDER BY stratum, other.rule
