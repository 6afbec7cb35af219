-- Question: Is the model's error in the tail's mass, in the head's tokens or in the tail's tokens?
-- Grain: run and oracle
-- Reading: The head is the model's top token and all with a probability of at least the split.
--   KL(p ‖ q) is exactly the sum of three parts, in nats: mass, for how much lies on each side, and
--   head and tail, for how it is shared out within each. The verdict is about the tail alone: it
--   names the larger of mass and tail, where their paired difference is clear.
-- Formula: mass is the KL between the two models' shares of head and tail. head and tail are each
--   the KL within that side, times p's share of it.
-- Needs: an oracle (rows in pairs)
-- Parameter split: The probability under which the tail begins: a power of ten.
-- Table: run, oracle_run, subset, tokens, kl, ci_low, ci_high, mass, head, tail, verdict
-- Chart: y=mass y_label="mass: how much is in the tail, nats" null=0
-- Chart: y=head y_label="head: which tokens, nats" null=0
-- Chart: y=tail y_label="tail: which tokens, nats" null=0
-- Section: 17 Where the error is
CREATE MACRO kl_by_part(runs := NULL, split := 1e-3, "by" := NULL, cluster := NULL, "where" := NULL) AS TABLE
WITH sides AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, top1_mass, oracle_logprob_of_top1,
        _sum_over(model_mass_by_decade, split) AS head_p, _sum_under(model_mass_by_decade, split) AS tail_p,
        _sum_over(oracle_mass_by_decade, split) AS head_q, _sum_under(oracle_mass_by_decade, split) AS tail_q,
        _sum_over(kl_reverse_by_decade, split) AS head_kl, _sum_under(kl_reverse_by_decade, split) AS tail_kl
    FROM sliced('pairs', runs, "by", cluster, tests_model := false, "where" := "where") WHERE _require(
        split BETWEEN 1e-9 AND 0.1 AND abs(log10(split) - round(log10(split))) < 1e-9,
        'split must be a power of ten from 1e-9 to 0.1.'
    )
),
-- Where no token reaches the split, the top one moves to the head.
moved AS (
    SELECT *, if(head_p = 0, top1_mass, 0) AS top_p, if(head_p = 0, exp(oracle_logprob_of_top1), 0) AS top_q,
        if(head_p = 0, top1_mass * (ln(top1_mass) - oracle_logprob_of_top1), 0) AS top_kl
    FROM sides
),
terms AS (
    SELECT *, tail_p - top_p AS p, tail_q - top_q AS q, _kl_term(p, q) AS tail_term,
        _kl_term(head_p + top_p, head_q + top_q) AS head_term
    FROM moved
),
clusters AS (
    SELECT stratum, count(in_head) AS n, count(*) AS stored, sum(p) AS p, sum(q) AS q,
        sum(head_term + tail_term) FILTER (in_head IS NOT NULL) AS between_sides, sum(in_head) AS in_head, sum(in_tail) AS in_tail
    FROM (SELECT *, head_kl + top_kl - head_term AS in_head, tail_kl - top_kl - tail_term AS in_tail FROM terms)
    GROUP BY stratum, cluster_id
),
estimates AS (
    SELECT stratum, sum(n)::BIGINT AS tokens, sum(n) < sum(stored) AS lacking,
        sum(p) / sum(stored) AS tail_mass, sum(q) / sum(stored) AS oracle_tail_mass,
        _positive_mean(between_sides + in_head + in_tail, n) AS whole, _positive_mean(between_sides, n) AS of_mass,
        _positive_mean(in_head, n) AS of_head, _positive_mean(in_tail, n) AS of_tail, _ratio(in_tail - between_sides, n) AS lead
    FROM clusters GROUP BY stratum
)
SELECT stratum.run, stratum.partner AS oracle_run, tokens, whole.value AS kl, whole.se, whole.ci_low, whole.ci_high,
    of_mass.value AS mass, of_mass.se AS mass_se, of_mass.ci_low AS mass_ci_low, of_mass.ci_high AS mass_ci_high,
    of_head.value AS head, of_head.se AS head_se, of_head.ci_low AS head_ci_low, of_head.ci_high AS head_ci_high,
    of_tail.value AS tail, of_tail.se AS tail_se, of_tail.ci_low AS tail_ci_low, of_tail.ci_high AS tail_ci_high,
    tail_mass, oracle_tail_mass,
    _clear_verdict(lead, 'wrong tokens', if(tail_mass > oracle_tail_mass, 'too much mass', 'too little mass')) AS verdict,
    stratum.in_blocks, _warnings(warning, CASE WHEN lacking THEN
        format('pairs of {} that an earlier release stored lack these parts. Score it under a new --name.', stratum.run)
    END) AS warning, stratum.subset
FROM _with_doubts('estimates', runs) ORDER BY stratum;
