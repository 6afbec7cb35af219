-- Title: Two runs

-- Gives the documents of equal number in which two chosen runs scored the same text, after any
-- prompts, as `run_a`, `run_b` and `doc`. Each comes in both orders. `is_first` marks the order in
-- which the runs were chosen, and `drew_first` the one that begins with a run that drew the tokens.
--
-- With `same_reading`, the prompts and tokens are the same too, and with `same_tokens` the tokens
-- are known to be. With `is_alike`, only the first few can differ, as after another prompt. A token
-- of run_a then has its counterpart `shift` positions later in run_b. The shared text begins after
-- `lead_a` and `lead_b` bytes. Those are NULL for conversations that share only their replies.
CREATE MACRO shared_documents(runs := NULL) AS TABLE
WITH _texts AS (
    SELECT run, doc, text_id, content_id, reading_id, reader_id, tokens_id, lead_bytes, positions,
        generated, source IS NULL AS is_text, place, role NOT IN ('imported', 'generated') AS reads
    FROM stored('documents') JOIN chosen_runs() USING (run)
),
_linked AS (
    SELECT a, b FROM _texts a JOIN _texts b USING (doc, content_id)
    UNION ALL
    SELECT a, b FROM _texts a JOIN _texts b USING (doc, tokens_id)
    WHERE NOT a.is_text AND NOT b.is_text AND a.content_id <> b.content_id
),
_compared AS (
    SELECT *, a.text_id = b.text_id AS same_text, a.generated OR b.generated AS is_drawn,
        same_text AND a.reading_id = b.reading_id AS same_reading
    FROM _linked WHERE a.run <> b.run
)
SELECT a.run AS run_a, b.run AS run_b, a.doc, a.place < b.place AS is_first,
    (a.reads, a.place) < (b.reads, b.place) AS drew_first, same_reading,
    -- Samples that follow different prompts agree only by chance.
    same_reading OR (a.tokens_id = b.tokens_id AND NOT is_drawn) IS TRUE AS same_tokens,
    same_tokens OR (a.reader_id = b.reader_id AND a.is_text AND b.is_text AND NOT is_drawn)
        AS is_alike,
    if(same_tokens, 0, b.positions - a.positions) AS shift,
    CASE WHEN same_text THEN 0 WHEN a.content_id = b.content_id THEN a.lead_bytes END AS lead_a,
    CASE WHEN same_text THEN 0 WHEN a.content_id = b.content_id THEN b.lead_bytes END AS lead_b
FROM _compared WHERE same_text OR NOT is_drawn;

-- Gives a `warning` for each pair of runs that differ in more than their models. The table `source`
-- has `run_a`, `run_b`, and the longest contexts that were compared, `longest_a` and `longest_b`.
CREATE MACRO window_warnings(source) AS TABLE
WITH _sides AS (
    SELECT run_a, run_b, unnest([run_a, run_b]) AS run, unnest([longest_a, longest_b]) AS reach,
        unnest([1, 2]) AS side
    FROM query_table(source)
),
-- The windows' settings are no difference where no document filled a window.
_described AS (
    SELECT *, (context, stride, start_token_id IS NULL, start_every_window IS TRUE) AS settings,
        concat(
            if(reach < context, 'whole documents',
                format('context {}, stride {}', context, stride)),
            CASE WHEN start_token_id IS NULL THEN ', no start token'
                WHEN start_every_window AND reach >= context THEN ', BOS in every window'
                ELSE ', start token' END
        ) AS windows
    FROM _sides JOIN main.runs USING (run)
)
SELECT run_a, run_b, nullif(concat_ws(' ',
    CASE WHEN a.settings <> b.settings AND a.windows <> b.windows THEN format(
        'the windows of {} ({}) and {} ({}) differ, which is part of any difference between them.',
        run_a, a.windows, run_b, b.windows
    ) END,
    CASE WHEN a.corpus_id <> b.corpus_id THEN format(
        '{} and {} differ in their corpus, or in how it was read, such as in the prompt. '
        || 'Only documents of equal number and text are compared.', run_a, run_b
    ) END
), '') AS warning
FROM _described a JOIN _described b USING (run_a, run_b) WHERE a.side = 1 AND b.side = 2;

-- Gives a `doubt` for each `run` whose `oracle_run` has the higher loss. That is judged on the
-- whole run, since in a subset the better model can lose by chance. A model likes its own samples
-- best, so those are exempt. The loader adds this warning to every analysis that needs an oracle.
CREATE MACRO doubtful_oracles(runs := NULL) AS TABLE
WITH _losses AS (
    SELECT run, oracle_run, -avg(gold_logprob) AS loss, -avg(oracle_gold_logprob) AS oracle_loss
    FROM stored('pairs') GROUP BY run, oracle_run
)
SELECT run, oracle_run, format(
    'the oracle {} is worse than {} (loss {:.4f} against {:.4f}), so it is no guide to the truth.',
    oracle_run, run, oracle_loss, loss
) AS doubt
FROM _losses JOIN main.runs USING (run) WHERE oracle_loss > loss AND role <> 'generated';

-- Gives a run's main means, one `metric` in each row, with the estimate `mean` and the metric's
-- `number`. They are those of `summary`, then `expected_prob` (Σp²), `gold_prob`, their `gap`, and
-- `tail_excess` and `tail_mass`, which count the sampled and the gold tokens under 1e-4.
CREATE MACRO run_means(
    runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL, baseline := NULL
) AS TABLE
WITH _clusters AS (
    SELECT stratum, cluster_id, count(*) AS n, sum(byte_end - byte_start) AS bytes,
        count_if(sample_logprob < ln(1e-4)) AS drawn, unnest(range(9)) AS number, unnest([
            {metric: 'bits_per_byte', low: 0, high: NULL, total: -sum(gold_logprob) / ln(2)},
            {metric: 'loss', low: 0, high: NULL, total: -sum(gold_logprob)},
            {metric: 'entropy', low: 0, high: NULL, total: sum(entropy)},
            {metric: 'accuracy', low: 0, high: 1, total: count_if(token_id = top1_id)},
            {metric: 'expected_prob', low: 0, high: 1, total: sum(simpson)},
            {metric: 'gold_prob', low: 0, high: 1, total: sum(gold_prob)},
            {metric: 'gap', low: -1, high: 1, total: sum(gold_prob) - sum(simpson)},
            {metric: 'tail_excess', low: -1, high: 1,
                total: drawn - count_if(gold_logprob < ln(1e-4))},
            {metric: 'tail_mass', low: 0, high: 1, total: drawn}
        ], recursive := true)
    FROM sliced('tokens', tests_model := false) WHERE gold_logprob IS NOT NULL
    GROUP BY stratum, cluster_id
)
SELECT stratum, metric, number, sum(n)::BIGINT AS tokens, estimate(
    total, if(metric = 'bits_per_byte', bytes, n), low, coalesce(high, 'inf'::DOUBLE)
) AS mean
FROM _clusters WHERE total IS NOT NULL GROUP BY stratum, metric, number, low, high;

-- Gives the most uniform mixing that each stratum of a table of tokens or pairs allows, which is
-- V · min p. `ceiling_min` is its least value over the positions, and `ceiling_median` its median.
CREATE MACRO mixing_ceilings(source) AS TABLE
SELECT stratum, exp(min(room)) AS ceiling_min,
    exp(median(room::FLOAT) FILTER (is_ranked(stratum, doc, pos))::DOUBLE) AS ceiling_median
FROM (
    SELECT *, if(isinf(min_logprob), -1e30, ln(support_size) + min_logprob) AS room
    FROM query_table(source)
)
GROUP BY stratum;

-- Sums a column of `pairs` that has an entry for each decade. It is an aggregate, and gives a list.
CREATE MACRO decade_totals(masses) AS [
    sum(masses[1]), sum(masses[2]), sum(masses[3]), sum(masses[4]), sum(masses[5]),
    sum(masses[6]), sum(masses[7]), sum(masses[8]), sum(masses[9]), sum(masses[10])
];

-- Adds up the entries of such a list from number `first` to `last`. A slice would be far slower.
CREATE MACRO decades_from(masses, first, last) AS
    if(1 BETWEEN first AND last, masses[1], 0) + if(2 BETWEEN first AND last, masses[2], 0)
    + if(3 BETWEEN first AND last, masses[3], 0) + if(4 BETWEEN first AND last, masses[4], 0)
    + if(5 BETWEEN first AND last, masses[5], 0) + if(6 BETWEEN first AND last, masses[6], 0)
    + if(7 BETWEEN first AND last, masses[7], 0) + if(8 BETWEEN first AND last, masses[8], 0)
    + if(9 BETWEEN first AND last, masses[9], 0) + if(10 BETWEEN first AND last, masses[10], 0);

-- Estimates each model's `growth`: its paired gain in safe mass over `versus`, the next worse model
-- with the same oracle. `ratio` makes a mistake. The worse model is chosen on all that the two
-- share, so that every subset compares the same two.
CREATE MACRO safe_zone_growth(
    ratio, runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL, baseline := NULL
) AS TABLE
WITH _shared AS ( -- a document that one run has only in part is matched token by token
    SELECT oracle_run, doc, min(n) < max(n) OR splits_tokens(bool_or(has_words)) AS by_token
    FROM (SELECT run, oracle_run, doc, has_words, count(*) AS n FROM stored('pairs') GROUP BY ALL)
    GROUP BY oracle_run, doc HAVING count(*) > 1
),
_pieces AS (
    SELECT run, oracle_run, doc, min(t.pos) AS pos, max(t.pos) AS last_pos, count(*) AS n,
        sum(CASE ratio WHEN 4 THEN safe_mass_c4 WHEN 10 THEN safe_mass ELSE safe_mass_c100 END)
            AS safe,
        -sum(gold_logprob) AS loss
    FROM stored('pairs') t JOIN _shared USING (oracle_run, doc) WHERE safe_mass IS NOT NULL
    GROUP BY run, oracle_run, doc, if(by_token, t.pos, t.pos >> 9)
),
_gains AS (
    SELECT a.run, b.run AS versus, oracle_run AS partner_run, doc, pos, n,
        a.safe - b.safe AS gain, b.loss - a.loss AS lead
    FROM _pieces a JOIN _pieces b USING (oracle_run, doc, pos, last_pos, n) WHERE a.run <> b.run
),
_next_worse AS (
    SELECT run, partner_run, versus FROM _gains GROUP BY run, partner_run, versus
    HAVING sum(lead) > 0
    QUALIFY row_number()
        OVER (PARTITION BY run, partner_run ORDER BY sum(lead) / sum(n), versus) = 1
),
_neighbours AS (FROM _gains SEMI JOIN _next_worse USING (run, partner_run, versus)),
_clusters AS (
    SELECT stratum, versus, cluster_id, sum(n) AS n, sum(gain) AS gain
    FROM sliced('_neighbours', tests_model := false) GROUP BY ALL
)
SELECT stratum, versus, sum(n)::BIGINT AS tokens, estimate(gain, n, -1, 1) AS growth
FROM _clusters GROUP BY stratum, versus;

-- Says whether uniform mixing is supported, refuted or undecided, from an estimate of its weight
-- and the most that the model allows. Pure mixing can reach that ceiling exactly, so only an
-- interval wholly above it refutes.
CREATE MACRO mixing_verdict(mixing, ceiling) AS list_transform([with_interval(mixing)], lambda _i:
    CASE
        WHEN _i.ci_high < -1e-6 OR _i.ci_low > ceiling * 1.001 + 1e-6 THEN 'refuted'
        WHEN _i.ci_low > 1e-6 THEN 'supported'
        ELSE 'undecided'
    END
)[1];

-- Estimates how much `flatter` each scored run is than the best run on its tokens, as their paired
-- difference in entropy. The best run has the lowest loss over all subsets, and is the partner.
CREATE MACRO entropy_over_best(
    runs := NULL, "by" := NULL, cluster := NULL, "where" := NULL
) AS TABLE
WITH _compared AS (SELECT run FROM chosen_runs() WHERE role = 'scored' OR is_named),
_texts AS ( -- a document that some run has only in part is matched token by token
    SELECT run, doc, hash(doc, text_id, reading_id) AS text_key,
        bool_or(is_cut OR splits_tokens(has_words)) OVER (PARTITION BY text_key) AS by_token
    FROM stored('documents') SEMI JOIN _compared USING (run)
    WHERE (SELECT count(*) > 1 FROM _compared)
),
_pieces AS (
    SELECT run, doc, text_key, min(t.pos) AS pos, count(*) AS n, sum(entropy) AS entropy,
        -sum(gold_logprob) AS loss, max(context) AS longest,
        sum(t.token_id::BIGINT * (t.pos % 1021 + 1)) AS content
    FROM stored('tokens') t JOIN _texts USING (run, doc) WHERE gold_logprob IS NOT NULL
    GROUP BY run, doc, text_key, if(by_token, t.pos, t.pos >> 9)
),
_beside AS NOT MATERIALIZED (
    SELECT a.run, b.run AS partner_run, a.doc, a.pos, a.n, a.loss - b.loss AS lag,
        a.entropy - b.entropy AS extra, a.longest AS longest_a, b.longest AS longest_b
    FROM _pieces a JOIN _pieces b USING (text_key, pos, n, content) WHERE a.run <> b.run
),
_best AS (
    SELECT run AS run_a, partner_run AS run_b, max(longest_a) AS longest_a,
        max(longest_b) AS longest_b
    FROM _beside GROUP BY run, partner_run HAVING sum(lag) > 0
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY sum(lag) / sum(n) DESC, partner_run) = 1
),
_with_best AS (FROM _beside SEMI JOIN _best ON run = run_a AND partner_run = run_b),
_clusters AS (
    SELECT stratum, cluster_id, sum(n) AS n, sum(extra) AS extra
    FROM sliced('_with_best', tests_model := false) GROUP BY ALL
)
SELECT stratum, warning, sum(n)::BIGINT AS tokens, estimate(extra, n) AS flatter
FROM _clusters JOIN window_warnings('_best') ON run_a = stratum.run AND run_b = stratum.partner
GROUP BY stratum, warning;

-- Sets two runs' log-probabilities of each token side by side, as `value_a` and `value_b`. `run`,
-- `pos` and `context` are run_a's, and `partner_run`, `pos_b` and `context_b` are run_b's. The
-- table `source` has rows of `shared_documents`. The table `links` has `run_a`, `run_b`, their
-- `temperature`, and `from_spectra`, which is true where run_b is to be brought to it.
CREATE MACRO paired_logprobs(source, links, runs := NULL) AS TABLE
WITH _normalisers AS (
    SELECT run_a, run_b, doc, pos AS pos_b, logprobs[1]::DOUBLE AS top, ln(list_sum(list_transform(
        logprobs, lambda _l, _i: counts[_i] * exp((_l::DOUBLE - logprobs[1]) / temperature)
    ))) AS log_total
    FROM query_table(links) JOIN stored('spectra') ON run = run_b WHERE from_spectra
),
_firsts AS (
    SELECT run_a, run_b, doc, pos, pos + shift AS pos_b, token_id, byte_start, context,
        gold_logprob, same_reading, temperature, from_spectra
    FROM query_table(source) JOIN query_table(links) USING (run_a, run_b)
    JOIN (SELECT run AS run_a, * FROM stored('tokens')) USING (run_a, doc)
),
_seconds AS ( -- DuckDB hashes these, so it is spared the rows of all other runs
    SELECT run AS run_b, pos AS pos_b, * FROM stored('tokens')
    WHERE list_contains((SELECT list(DISTINCT run_b) FROM query_table(links)), run)
)
SELECT run_a AS run, run_b AS partner_run, doc, a.pos, pos_b, a.context, b.context AS context_b,
    a.gold_logprob AS value_a,
    if(from_spectra, (b.gold_logprob - top) / temperature - log_total, b.gold_logprob) AS value_b
FROM _firsts a JOIN _seconds b USING (run_b, doc, pos_b, token_id)
LEFT JOIN _normalisers USING (run_a, run_b, doc, pos_b)
WHERE a.byte_start = b.byte_start OR NOT same_reading;
