-- Question: Is the model's error in the tail's mass, in the head's tokens or in the tail's tokens?
-- Grain: run and oracle
-- Reading: The head is the model's top token and all with a probability of at least the split.
--   KL(p ‖ q) is exactly the sum of three parts, in nats: mass, for how much lies on each side, and
--   head and tail, for how it is shared out within each. The verdict is about the tail alone: it
--   names the larger of mass and tail, where their paired difference is clear.
-- Needs: an oracle (rows in pairs)
-- Parameter split: The probability under which the tail begins: a power of ten.
-- Table: run, oracle_run, subset, tokens, kl, ci_low, ci_high, mass, head, tail, verdict
-- Chart: y=mass y_label="mass: how much is in the tail, nats" null=0
-- Chart: y=head y_label="head: which tokens, nats" null=0
-- Chart: y=tail y_label="tail: which tokens, nats" null=0
-- Section: 17 Where the error is
CREATE MACRO kl_by_part(runs := NULL, split := 1e-3, "by" := NULL, cluster := NULL) AS TABLE
WITH sides AS (
    SELECT run, oracle_run, doc, pos, top1_mass, oracle_logprob_of_top1,
        _sum_over(model_mass_by_decade, split) AS head_p, _sum_under(model_mass_by_decade, split) AS tail_p,
        _sum_over(oracle_mass_by_decade, split) AS head_q, _sum_under(oracle_mass_by_decade, split) AS tail_q,
        _sum_over(kl_reverse_by_decade, split) AS head_kl, _sum_under(kl_reverse_by_decade, split) AS tail_kl
    FROM _pairs WHERE _selected(run, runs) AND _require(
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
-- Summed first within the smallest stretch that no subset or cluster cuts, to keep the joins small.
parts AS MATERIALIZED (
    SELECT run, oracle_run, doc, min(pos) AS pos, count(in_head) AS n, count(*) AS stored, sum(p) AS p, sum(q) AS q,
        sum(head_term + tail_term) FILTER (in_head IS NOT NULL) AS between_sides,
        sum(in_head) AS in_head, sum(in_tail) AS in_tail
    FROM (SELECT *, head_kl + top_kl - head_term AS in_head, tail_kl - top_kl - tail_term AS in_tail FROM terms)
    GROUP BY run, oracle_run, doc, if(_class_named("by") IS NULL, pos >> 9, pos)
),
clusters AS (
    SELECT run, oracle_run, subset, in_blocks, warning, unit, sum(n)::BIGINT AS n, sum(stored) AS stored,
        sum(p) AS p, sum(q) AS q, sum(between_sides) AS between_sides,
        sum(in_head) AS in_head, sum(in_tail) AS in_tail
    FROM _by_prompt('parts', runs, "by", cluster) GROUP BY ALL
),
estimates AS (
    SELECT run, oracle_run, subset, in_blocks, warning, sum(n)::BIGINT AS tokens, sum(n) < sum(stored) AS lacking,
        sum(p) / sum(stored) AS tail_mass, sum(q) / sum(stored) AS oracle_tail_mass,
        _ratio(between_sides + in_head + in_tail, n) AS whole, _ratio(between_sides, n) AS of_mass,
        _ratio(in_head, n) AS of_head, _ratio(in_tail, n) AS of_tail, _ratio(in_tail - between_sides, n) AS lead
    FROM clusters GROUP BY run, oracle_run, subset, in_blocks, warning
)
SELECT run, oracle_run, tokens, unnest(_main(whole, 'kl')), unnest(_further(of_mass, 'mass')),
    unnest(_further(of_head, 'head')), unnest(_further(of_tail, 'tail')), tail_mass, oracle_tail_mass,
    _clear_verdict(lead, 'wrong tokens', CASE WHEN tail_mass > oracle_tail_mass THEN 'too much mass' ELSE 'too little mass' END) AS verdict,
    in_blocks, _warnings(_warnings(doubt, warning), CASE WHEN lacking THEN
        format('pairs of {} that an earlier release stored lack these parts. Score it under a new --name.', run)
    END) AS warning, subset
FROM estimates JOIN (
    -- A model likes its own samples best, which says nothing against the oracle.
    SELECT run, oracle_run, CASE WHEN sampler IS NULL THEN doubt END AS doubt FROM _oracles(runs) JOIN runs USING (run)
) USING (run, oracle_run)
ORDER BY run, oracle_run, subset;
