-- Question: How does a metric change with model size, training step or another label?
-- Grain: metric and run, in the order of x
-- Reading: The runs are put in order of their number of parameters, or of the label that you name
--   in against. label is each run's value of it, and estimate is the metric for that run. The
--   metrics are those of summary, compare_runs and divergence. One more is tail_mass, the model's
--   total probability on tokens under 1e-4. Only bits_per_byte can be compared between tokenizers.
--   noise_floor is as in divergence. Each training run gets a curve of its own, by its label
--   training. So do each sampler's samples, their real continuations, and several judges of the
--   same samples. Along parameters, those last three kinds of run are included only if you name
--   them. A warning lists any runs that lack the label.
-- Formula: Each estimate is that of summary, compare_runs or divergence. tail_mass comes from
--   spectra where a run has them, and otherwise from the control tokens. x is the number in the
--   label, so step1000 and 1.4b each have one. The column samples says whose samples a row is
--   about.
-- Note: The metric gap is the real tokens' probability minus what the model expects. Above 0 the
--   model is too flat, and below 0 it is too sure. tail_excess is the model's probability on tokens
--   under 1e-4 minus the share of real tokens that are such, so above 0 they get too much.
-- Needs: runs with a known size, or with that label (runs with twins)
-- Parameter against = 'parameters': What to order the runs by: parameters, or the key of a label,
--   such as step.
-- Parameter metric = NULL: A metric such as loss, or several with commas between them. By default
--   the main ones are given.
-- Check metric: some of bits_per_byte, loss, perplexity, entropy, accuracy, expected_prob,
--   gold_prob, gap, tail_excess, tail_mass, kl, kl_reverse, tv, max_log_ratio, top1_agreement,
--   perplexity_ratio, gold_prob_change, gold_prob_rms
-- Imported: yes
-- Output columns: metric, run, oracle_run, corpus, against, label, x, tokens, estimate ± se,
--   in_blocks, warning, subset, noise_floor, point, training, samples
-- Row keys: metric
-- Subtracted too: noise_floor
-- Table: metric, run, oracle_run, subset, label, estimate, ci_low, ci_high, noise_floor
-- Chart: y=estimate x=x x_names=label x_label={against} y_label={metric} x_scale=auto facet=metric
--   share=none series="concat_ws(' against ',
--     concat_ws(' on ', training, concat_ws(', ', corpus, samples)), oracle_run)"
--   null=noise_floor null_label="noise floor" tag=point
-- Section: 10.0 Better models
WITH labelled AS (
    SELECT *, CASE WHEN $against = 'parameters' THEN parameters END AS size,
        coalesce(field(labels, $against), size::VARCHAR) AS given
    FROM chosen_runs()
),
wanted AS (
    FROM labelled QUALIFY is_named OR CASE
        WHEN role = 'scored' OR starts_with(corpus, 'run:') THEN true
        WHEN $against = 'parameters' THEN false
        WHEN role = 'judge' THEN count(DISTINCT given) OVER (PARTITION BY made_from) > 1
        ELSE true
    END
),
placed AS MATERIALIZED (
    SELECT run, parse_filename(corpus) AS corpus, corpus_id, tokenizer_id,
        if(field(labels, $against) IS NULL, size, field(label_numbers, $against)::DOUBLE) AS x,
        CASE WHEN $against = 'step' THEN NULL WHEN engine = 'llama.cpp' THEN upper(dtype)
            ELSE parse_filename(model) END AS point,
        CASE WHEN $against = 'step' THEN field(labels, 'training') END AS training,
        CASE role WHEN 'real' THEN 'real text' WHEN 'generated' THEN sampler
            WHEN 'judge' THEN CASE WHEN NOT starts_with(corpus, 'run:') THEN made_from END
        END AS samples,
        list_sort(list(run) FILTER (given IS NULL) OVER ()) AS unlabelled,
        list_sort(list_distinct(flatten(list(json_keys(labels)) OVER ()))) AS known,
        CASE WHEN count(given) OVER () > 0 OR $against = 'parameters' THEN given ELSE error(format(
            'No run has the label {}. Their labels: {}.',
            $against, coalesce(nullif(array_to_string(known, ', '), ''), 'none')
        )) END AS label
    FROM wanted
),
alone AS (FROM run_means()),
tail_clusters AS (
    SELECT stratum, cluster_id, count(*) AS n,
        sum(mass_under(struct_pack(logprobs, counts, bin), ln(1e-4))) AS mass
    FROM spectral(exact := true, positions := 300000, tests_model := false)
    WHERE contains($metric::VARCHAR, 'tail_mass') GROUP BY ALL
),
exact_tails AS (
    SELECT stratum, 'tail_mass' AS metric, 8 AS number, sum(n)::BIGINT AS tokens,
        share(mass, n) AS mean
    FROM tail_clusters GROUP BY stratum
),
estimates AS (
    FROM alone ANTI JOIN exact_tails USING (stratum, metric)
    UNION ALL BY NAME FROM exact_tails
    UNION ALL BY NAME
    SELECT stratum, 'perplexity' AS metric, tokens, struct_update(mean, link := 'exp') AS mean
    FROM alone WHERE metric = 'loss'
    UNION ALL BY NAME
    SELECT stratum, metric, tokens, mean, noise_floor, floor_run
    FROM ref('divergence', percentiles := false)
),
chosen AS (
    SELECT *, count(DISTINCT tokenizer_id) OVER (PARTITION BY metric, corpus_id) > 1 AS mixed
    FROM estimates JOIN placed ON run = stratum.run
    WHERE label IS NOT NULL
        -- The floor's run is a dequantised copy, which does not have its file's size.
        AND NOT (run IS NOT DISTINCT FROM floor_run AND $against IN ('size_mb', 'bits_per_weight'))
        AND list_contains(regexp_extract_all(coalesce(
            $metric::VARCHAR, 'bits_per_byte, loss, entropy, accuracy, gap, tail_excess, kl'
        ), '\w+'), metric)
)
SELECT *, $against AS "against", mean AS estimate, concat_ws(' ',
    CASE WHEN len(unlabelled) > 0 THEN format(
        'left out, for lack of the label {}: {}. tailwh label sets one.',
        $against, array_to_string(unlabelled, ', ')
    ) END,
    CASE WHEN metric = 'tail_mass' AND run NOT IN (SELECT stratum.run FROM exact_tails) THEN
        run || ' has no spectra, so its tail_mass is estimated from sampled tokens.'
    END,
    CASE WHEN mixed AND metric <> 'bits_per_byte' THEN
        'these runs have different tokenizers, so only bits_per_byte compares across all of them.'
    END
) AS warning
FROM chosen
ORDER BY number, metric, stratum.place, corpus, stratum.partner, training, samples, x,
    natural_key(label), run
