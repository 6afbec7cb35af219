-- A run's main means, for analyses that set runs side by side without pairing them.

CREATE MACRO _metric_names() AS
    ['bits_per_byte', 'loss', 'entropy', 'accuracy', 'expected_prob', 'gold_prob', 'gap', 'tail_excess'];

CREATE MACRO _run_metrics(chosen, field, cluster_field) AS TABLE
WITH clusters AS (
    SELECT run, unnest(_about(subset, in_blocks, warning)), count(*) AS n, sum(byte_end - byte_start) AS bytes,
        unnest(_metric_names()) AS metric,
        unnest([
            -sum(gold_logprob) / ln(2), -sum(gold_logprob), sum(entropy), count_if(token_id = top1_id), sum(simpson),
            sum(gold_prob), sum(gold_prob) - sum(simpson),
            count_if(sample_logprob < ln(1e-4)) - count_if(gold_logprob < ln(1e-4))
        ]) AS total
    FROM sliced('tokens', chosen, field, cluster_field, false) WHERE gold_logprob IS NOT NULL
    GROUP BY run, _cell
)
SELECT run, subset, in_blocks, warning, metric, sum(n)::BIGINT AS tokens,
    _ratio(total, if(metric = 'bits_per_byte', bytes, n)) AS bounds
FROM clusters GROUP BY ALL;

-- The difference of two independent estimates, with Welch's degrees of freedom.
CREATE MACRO _unpaired(a, b) AS _interval(
    b.value - a.value, sqrt(a.se ^ 2 + b.se ^ 2),
    floor(1e-9 + coalesce((a.se ^ 2 + b.se ^ 2) ^ 2 / nullif(a.se ^ 4 / a.df + b.se ^ 4 / b.df, 0), 1))
);

-- The number in a label such as 1000, step1000, 70m or 1.4B.
CREATE MACRO _number_in(label) AS coalesce(TRY_CAST(label AS DOUBLE), list_transform(
    [regexp_extract(lower(label), '^[a-z_ -]*?(\d+(?:\.\d+)?)([kmbt]?)$', ['digits', 'unit'])],
    lambda _m: TRY_CAST(_m.digits AS DOUBLE) * 1000 ^ if(_m.unit = '', 0, strpos('kmbt', _m.unit))
)[1]);

-- So that q4 comes before q16.
CREATE MACRO _natural(label) AS
    list_transform(regexp_extract_all(lower(label), '\d+|\D+'), lambda _p: if(_p[1] BETWEEN '0' AND '9', lpad(_p, 20, '0'), _p));
