-- Question: How much of the model's KL from its oracle comes from the tail?
-- Grain: run and oracle
-- Reading: The head is the model's top token and all others with a probability of at least split.
--   The rest is the tail. kl is KL(model ‖ oracle), in nats, and it is exactly the sum of three
--   parts. mass is the error in how much probability the tail gets in total. head is the error in
--   how the head's probability is shared among its tokens, and tail is the same for the tail. The
--   verdict is about the tail alone. It names the larger of mass and tail, if their difference is
--   clear.
-- Formula: mass is the KL between the two models' shares of head and tail. head and tail are each
--   the KL within that side, multiplied by p's share of that side.
-- Needs: an oracle (rows in pairs)
-- Parameter split = 1e-3: The probability under which the tail begins. It must be a power of ten.
-- Check split: a power of ten from 1e-9 to 0.1
-- Output columns: run, oracle_run, tokens, kl ± se, mass ±, head ±, tail ±, tail_mass,
--   oracle_tail_mass, verdict, in_blocks, warning, subset
-- Subtracted too: tail_mass, oracle_tail_mass
-- Table: run, oracle_run, subset, tokens, kl, ci_low, ci_high, mass, head, tail, verdict
-- Chart: y=mass y_label="mass: how much is in the tail, nats" null=0
-- Chart: y=head y_label="head: which tokens, nats" null=0
-- Chart: y=tail y_label="tail: which tokens, nats" null=0
-- Section: 17 Where the error is
WITH sides AS NOT MATERIALIZED (
    SELECT stratum, cluster_id, top1_mass, oracle_logprob_of_top1,
        round(-log10($split)) AS d, -- the decades of the head
        decades_from(model_mass_by_decade, 1, d) AS head_p,
        decades_from(model_mass_by_decade, d + 1, 10) AS tail_p,
        decades_from(oracle_mass_by_decade, 1, d) AS head_q,
        decades_from(oracle_mass_by_decade, d + 1, 10) AS tail_q,
        decades_from(kl_reverse_by_decade, 1, d) AS head_kl,
        decades_from(kl_reverse_by_decade, d + 1, 10) AS tail_kl
    FROM sliced('pairs', tests_model := false)
),
-- Where no token reaches the split, the top one moves to the head.
moved AS (
    SELECT *, if(head_p = 0, top1_mass, 0) AS top_p,
        if(head_p = 0, exp(oracle_logprob_of_top1), 0) AS top_q,
        if(head_p = 0, top1_mass * (ln(top1_mass) - oracle_logprob_of_top1), 0) AS top_kl
    FROM sides
),
shares AS (
    SELECT *, head_p + top_p AS hp, head_q + top_q AS hq, tail_p - top_p AS p, tail_q - top_q AS q
    FROM moved
),
terms AS (
    SELECT *,
        CASE WHEN hp <= 0 THEN 0 WHEN hq <= 0 THEN 'inf'::DOUBLE ELSE hp * ln(hp / hq) END AS h,
        CASE WHEN p <= 0 THEN 0 WHEN q <= 0 THEN 'inf'::DOUBLE ELSE p * ln(p / q) END AS t
    FROM shares
),
parts AS (SELECT *, head_kl + top_kl - h AS in_head, tail_kl - top_kl - t AS in_tail FROM terms),
clusters AS (
    SELECT stratum, cluster_id, count(in_head) AS n, count(*) AS stored, sum(p) AS p, sum(q) AS q,
        sum(h + t) FILTER (in_head IS NOT NULL) AS between_sides, sum(in_head) AS in_head,
        sum(in_tail) AS in_tail
    FROM parts GROUP BY ALL
)
SELECT stratum, sum(n)::BIGINT AS tokens, sum(p) / sum(stored) AS tail_mass,
    sum(q) / sum(stored) AS oracle_tail_mass,
    estimate(between_sides + in_head + in_tail, n, low := 0) AS kl,
    estimate(between_sides, n, low := 0) AS mass, estimate(in_head, n, low := 0) AS head,
    estimate(in_tail, n, low := 0) AS tail,
    CASE direction(estimate(in_tail - between_sides, n))
        WHEN 1 THEN 'wrong tokens'
        WHEN -1 THEN if(tail_mass > oracle_tail_mass, 'too much mass', 'too little mass')
        ELSE 'undecided'
    END AS verdict,
    CASE WHEN sum(n) < sum(stored) THEN format(
        'pairs of {} that an earlier release stored lack these parts. Score it under a new --name.',
        stratum.run
    ) END AS warning
FROM clusters GROUP BY stratum ORDER BY stratum
