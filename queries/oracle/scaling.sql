-- Question: How does an estimate change with the models' size, or along a label such as a step?
-- Grain: metric and run, in the order of x
-- Reading: label is the run's number of parameters, or its value of the label named in against.
--   x is the number in it, so step1000 and 1.4b have one. Runs without that label are left out.
--   The metrics are those of compare_runs, and kl from an oracle. Only bits_per_byte compares
--   across tokenizers.
-- Needs: runs with a known size, or with that label
-- Parameter against: parameters, or a key that --label gave.
-- Parameter metric: One metric, such as loss; by default the main ones.
-- Table: metric, run, oracle_run, subset, label, estimate, ci_low, ci_high
-- Chart: y=estimate x=x x_names=label x_label={against} y_label={metric} x_scale=auto facet=metric share=none
--   series="concat_ws(' against ', corpus, oracle_run)"
-- Section: 10.0 Better models
CREATE MACRO scaling(runs := NULL, against := 'parameters', metric := NULL, "by" := NULL, cluster := NULL) AS TABLE
WITH placed AS MATERIALIZED (
    SELECT run, parse_filename(corpus) AS corpus, tokenizer_id,
        coalesce(_field(labels, against), CASE WHEN against = 'parameters' THEN parameters::VARCHAR END) AS label,
        list_distinct(flatten(list(json_keys(labels)) OVER ())) AS known
    FROM main.runs WHERE _selected(run, runs)
    QUALIFY _require(count(label) OVER () > 0 OR against = 'parameters', format(
        'No run has the label {}. Their labels: {}.', against, coalesce(nullif(array_to_string(list_sort(known), ', '), ''), 'none')
    ))
),
distances AS (
    SELECT run, oracle_run, subset, in_blocks, warning, 'kl' AS name, sum(n)::BIGINT AS tokens, _ratio(total, n) AS bounds
    FROM (
        SELECT run, oracle_run, unnest(_about(subset, in_blocks, warning)), count(kl) AS n, sum(kl) AS total
        FROM sliced('pairs', runs, "by", cluster, false) GROUP BY run, oracle_run, _cell
    )
    GROUP BY ALL
),
estimates AS (FROM _run_metrics(runs, "by", cluster) m(run, subset, in_blocks, warning, name) UNION ALL BY NAME FROM distances),
chosen AS (
    SELECT *, _number_in(label) AS x, count(DISTINCT tokenizer_id) OVER (PARTITION BY name) > 1 AS mixed
    FROM estimates JOIN placed USING (run)
    WHERE label IS NOT NULL AND coalesce(name = metric, name NOT IN ('expected_prob', 'gold_prob')) AND _require(
        metric IS NULL OR list_contains(_metric_names() || ['kl'], metric::VARCHAR),
        'metric must be one of ' || array_to_string(_metric_names(), ', ') || ' or kl.'
    )
)
SELECT name AS "metric", run, oracle_run, corpus, against AS "against", label, x, tokens,
    unnest(_main(bounds, 'estimate')), in_blocks, _warnings(warning, CASE WHEN mixed AND name <> 'bits_per_byte'
        THEN 'these runs have different tokenizers, so only bits_per_byte compares across all of them.'
    END) AS warning, subset
FROM chosen ORDER BY list_position(_metric_names(), name), subset, corpus, oracle_run, x, _natural(label), run;
