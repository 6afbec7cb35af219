-- A run's main means, for analyses that set runs side by side.

CREATE MACRO _metric_names() AS
    ['bits_per_byte', 'loss', 'entropy', 'accuracy', 'expected_prob', 'gold_prob', 'gap', 'tail_excess', 'tail_mass'];

CREATE MACRO _is_share(name) AS name IN ('accuracy', 'expected_prob', 'gold_prob', 'tail_mass', 'tv', 'top1_agreement', 'gold_prob_rms');
CREATE MACRO _is_share_gap(name) AS name IN ('gap', 'tail_excess', 'gold_prob_change');

CREATE MACRO _within_range_of(name, bounds) AS _within(
    bounds,
    CASE WHEN _is_share_gap(name) THEN -1 WHEN name = 'perplexity_ratio' THEN '-inf'::DOUBLE ELSE 0 END,
    if(_is_share(name) OR _is_share_gap(name), 1, 'inf'::DOUBLE)
);

-- The same for the difference between two runs.
CREATE MACRO _difference_range(name) AS CASE WHEN _is_share(name) THEN 1 WHEN _is_share_gap(name) THEN 2 ELSE 'inf'::DOUBLE END;

CREATE MACRO _run_metrics(chosen, fields, cluster_field, condition) AS TABLE
WITH clusters AS (
    SELECT stratum, count(*) AS n, sum(byte_end - byte_start) AS bytes, unnest(_metric_names()) AS name,
        unnest([
            -sum(gold_logprob) / ln(2), -sum(gold_logprob), sum(entropy), count_if(token_id = top1_id), sum(simpson),
            sum(gold_prob), sum(gold_prob) - sum(simpson),
            count_if(sample_logprob < ln(1e-4)) - count_if(gold_logprob < ln(1e-4)), count_if(sample_logprob < ln(1e-4))
        ]) AS total
    FROM sliced('tokens', chosen, fields, cluster_field, false, condition) WHERE gold_logprob IS NOT NULL
    GROUP BY stratum, cluster_id
)
SELECT stratum, name, sum(n)::BIGINT AS tokens, _ratio(total, if(name = 'bits_per_byte', bytes, n)) AS bounds
FROM clusters WHERE total IS NOT NULL GROUP BY stratum, name;

CREATE MACRO _divergence_names() AS
    ['kl', 'kl_reverse', 'tv', 'max_log_ratio', 'top1_agreement', 'perplexity_ratio', 'gold_prob_change', 'gold_prob_rms'];

-- `change` is p − q of the gold token.
CREATE MACRO _divergent_rows(chosen, fields, cluster_field, condition) AS TABLE
SELECT *, exp(gold_logprob) - exp(oracle_gold_logprob) AS change
FROM sliced('pairs', chosen, fields, cluster_field, false, condition) WHERE kl IS NOT NULL;

CREATE MACRO _divergence_metrics(source) AS TABLE
WITH _clusters AS (
    SELECT stratum, count(*) AS n, any_value(output_rows) AS output_rows, unnest(_divergence_names()) AS name,
        unnest([sum(kl), sum(kl_reverse), sum(tv), sum(max_log_ratio), count_if(top1_agrees),
            sum(oracle_gold_logprob - gold_logprob), sum(change), sum(change * change)]) AS total,
        unnest([min(kl), min(kl_reverse), min(tv), min(max_log_ratio), NULL, NULL, min(change)]) AS lowest,
        unnest([max(kl), max(kl_reverse), max(tv), max(max_log_ratio), NULL, NULL, max(change)]) AS highest
    FROM query_table(source) GROUP BY stratum, cluster_id
),
_means AS (
    SELECT stratum, name, output_rows, sum(n)::BIGINT AS tokens, min(lowest) AS lowest, max(highest) AS highest,
        _within_range_of(name, _ratio(total, n)) AS plain
    FROM _clusters GROUP BY stratum, name, output_rows
)
SELECT * EXCLUDE (plain), CASE name WHEN 'perplexity_ratio' THEN _exp(plain) WHEN 'gold_prob_rms' THEN _root(plain) ELSE plain END AS bounds
FROM _means;

-- For each oracle, a run of its own weights in another precision: what it differs from itself by.
CREATE MACRO _noise_floors(source) AS TABLE
SELECT o.run AS oracle_run, stratum.subset, name, f.run AS floor_run, bounds.value AS noise_floor
FROM query_table(source) e JOIN main.runs f ON f.run = stratum.run JOIN main.runs o ON o.run = stratum.partner
WHERE f.model_revision = o.model_revision AND f.dtype <> o.dtype AND f.engine = 'transformers'
    AND (f.variations ->> 'edits_id') IS NOT DISTINCT FROM (o.variations ->> 'edits_id')
    AND (f.dtype <> 'float32' OR o.engine = 'transformers')
QUALIFY row_number() OVER (PARTITION BY o.run, stratum.subset, name ORDER BY f.dtype, e.tokens DESC, f.run) = 1;

CREATE MACRO _with_floors(source) AS TABLE
SELECT e.*, floor_run, noise_floor FROM query_table(source) e LEFT JOIN _noise_floors(source) f
    ON f.oracle_run = e.stratum.partner AND f.name = e.name AND f.subset IS NOT DISTINCT FROM e.stratum.subset;
