-- Question: How often is the right choice of a question the likeliest?
-- Grain: run
-- Reading: accuracy is the share of questions whose likeliest choice is right. accuracy_norm first
--   divides each log-probability by the choice's characters. Both are as in lm-eval. chance is the
--   accuracy of guessing. right_mass is the right choices' share of the probability of all choices.
--   The rest tells whether such shares are calibrated, on the questions with one right answer. A
--   calibrated model's right_mass equals expected_mass, and gap is the first less the second: under
--   0, the model is too sure. ece is the usual calibration error of the likeliest choice, in ten
--   bins, and null_ece is about what a calibrated model would get from chance alone. With a
--   baseline, flips is the share of questions that only one of the two runs gets right. gained and
--   lost count those, and changed is the share in which the two pick different choices.
-- Formula: With p the softmax of the choices' log-probabilities, right_mass is the mean of Σ p over
--   the right choices, expected_mass that of Σ p², and brier that of Σ (p − 1 if right else p)².
--   The parameter where keeps a whole question if any token of its choices meets the condition.
-- Needs: a run from ingest --choices-field with right answers (runs with answers)
-- Output columns: run, questions, accuracy ± se, accuracy_norm ±, chance, right_mass ±,
--   expected_mass, gap ±, brier ±, ece, null_ece, flips ±, gained, lost, changed, warning, subset
-- Subtracted too: expected_mass, ece
-- Not subtracted: flips
-- Table: run, subset, questions, accuracy, ci_low, ci_high, accuracy_norm, right_mass, gap, flips,
--   gained, lost
-- Chart: y=accuracy y_label="share of questions answered rightly" control=chance
--   control_label=guessing
-- Chart: y=gap y_label="right choice's share less the expected\n(under 0: too sure)" null=0
-- Section: 9.6 Multiple choice
WITH ranked AS (FROM ranked_choices() WHERE is_right IS NOT NULL),
by_question AS (
    SELECT run, prompt_id, sum(wins * is_right::INTEGER) AS hit,
        sum(wins_norm * is_right::INTEGER) AS hit_norm, avg(is_right::INTEGER) AS guess,
        sum(probability * is_right::INTEGER) AS mass, sum(probability ^ 2) AS squares,
        sum((probability - is_right::INTEGER) ^ 2) AS squared_error,
        max(probability) AS confidence, count_if(is_right) = 1 AS has_one,
        list(choice ORDER BY choice) FILTER (wins > 0) AS chosen
    FROM ranked GROUP BY run, prompt_id
),
-- Every choice carries its question's figures, so that where can pick the question by any of them.
by_choice AS (
    SELECT run, doc, pos, 0 AS block_pos, left_out, q.* EXCLUDE (run, prompt_id)
    FROM ranked JOIN by_question q USING (run, prompt_id)
),
kept AS (
    SELECT *, counterpart - (doc - prompt_id) AS question
    FROM sliced('by_choice', tests_model := false, of_documents := true)
    QUALIFY row_number() OVER (PARTITION BY stratum, prompt_id ORDER BY doc) = 1
),
paired AS (
    SELECT own.*, own.hit - base.hit AS change, own.chosen <> base.chosen AS differs
    FROM kept own LEFT JOIN kept base ON base.stratum.run = $baseline
        AND coalesce(base.stratum.copy_for, base.stratum.run) = own.stratum.run
        AND base.subset IS NOT DISTINCT FROM own.subset AND base.question = own.question
),
clusters AS (
    SELECT stratum, left_out, cluster_id, count(*) AS n, count_if(has_one) AS single,
        sum(COLUMNS(['hit', 'hit_norm', 'guess', 'mass'])),
        sum(squares) FILTER (has_one) AS squares, sum(mass - squares) FILTER (has_one) AS lead,
        sum(squared_error) FILTER (has_one) AS squared_error,
        count(change) AS compared, count_if(change > 0) AS up, count_if(change < 0) AS down,
        count_if(differs) AS different
    FROM paired GROUP BY stratum, left_out, cluster_id
),
-- A calibrated model's error in a bin is about normal, and its mean size is √(2 variance / π).
bins AS (
    SELECT stratum, least(floor(confidence * 10), 9) AS bin, count(*) AS n,
        abs(sum(hit - confidence)) AS off,
        sqrt(2 / pi() * sum(confidence * greatest(1 - confidence, 0))) AS off_by_chance
    FROM kept WHERE has_one GROUP BY stratum, bin
),
binned AS (
    SELECT stratum, sum(off) / sum(n) AS ece, sum(off_by_chance) / sum(n) AS null_ece
    FROM bins GROUP BY stratum
)
SELECT stratum, sum(n)::BIGINT AS questions, share(hit, n) AS accuracy,
    share(hit_norm, n) AS accuracy_norm, sum(guess) / sum(n) AS chance,
    share(mass, n) AS right_mass, sum(squares) / sum(single) AS expected_mass,
    estimate(lead, single, -1, 1) AS gap, estimate(squared_error, single, 0, 2) AS brier,
    ece, null_ece, share(up + down, compared) AS flips, sum(up)::BIGINT AS gained,
    sum(down)::BIGINT AS lost, sum(different) / sum(compared) AS changed,
    concat_ws(' ', CASE WHEN left_out > 0 THEN
        format('Questions of {} that are left out as not wholly scored: {}.', stratum.run, left_out)
    END, CASE WHEN sum(single) < questions THEN format(
        '{} of the {} questions of {} have several right answers, and are left out of gap, brier '
        || 'and ece.', questions - sum(single), questions, stratum.run
    ) END) AS warning
FROM clusters LEFT JOIN binned USING (stratum)
GROUP BY stratum, left_out, ece, null_ece ORDER BY stratum
