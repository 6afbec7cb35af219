-- Question: Which answer did each sample give, and was it right?
-- Grain: generated run and sample
-- Reading: given is the answer that was found in the sample, and expected is the right answer. An
--   answer is what follows #### or stands in the last \boxed{}, both in the sample and in the
--   field. If the sample has neither, its answer is its last number where the right answer is a
--   number, and otherwise all its text before any --stop. Numbers are compared by value, and a long
--   decimal within its rounding. Text is compared without regard to case, commas, quotation marks,
--   "the" or a final stop. cut_off says that the sample reached the limit of --new-tokens. correct
--   is NULL where a sample has no grade. warning then says why, and it also marks grades that are
--   in doubt.
-- Formula: correct says whether given equals expected, or any item of it. vote is the form of given
--   that is compared.
-- Needs: generated text, from prompts with right answers (rows in steps, fields)
-- Example: tailwh generate --model gpt2 --prompts sums.jsonl --prompt-field question --samples 8 &&
--   tailwh query graded -p field=answer
-- Parameter field = 'answer': The field of the prompts that holds the right answer, or a list of
--   right answers.
-- Parameter pattern = NULL: A regular expression that finds a sample's answer: its first match, or
--   that match's first group.
-- Parameter grades = NULL: A CSV, JSON Lines or Parquet file of your own grades, with the columns
--   run, doc and correct. It may also have a column given, with the answers for the majority vote.
-- Output columns: run, doc, given, expected, correct, cut_off, vote, warning
-- Table: run, doc, given, expected, correct, cut_off
WITH syntax AS (
    SELECT '-?(?:\d{1,3} \d+/\d+|(?:\d{1,3}(?:,\d{3})+\b(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)'
            || '(?:[eE][-+]?\d+)?(?:/\d+)?)' AS a_number,
        '\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})+)\}' AS a_box,
        -- A base model often goes on to a question of its own.
        '(?s)((?:####|answer is)[^\n]*)\n\s*(?:Question|Q|Problem):.*' AS running_on,
        '\\(?:text|textbf|mathbf|mathrm|mbox)\s*\{([^{}]*)\}' AS a_font,
        '\\?[$€£¥%]|\\[,!;()\[\]]|\*\*|°|\^\{?\\circ\}?' AS an_ornament,
        -- Groups are the brackets that are left without escapes and classes.
        regexp_matches(regexp_replace($pattern::VARCHAR, '\\.|\[[^\]]*\]', '', 'g'),
            '\((?:[^?]|\?P?<)') AS has_group
),
kept AS (SELECT run, doc, min(pos) AS pos FROM picked('tokens') WHERE generated GROUP BY run, doc),
-- Each sample with its field, which may be a list of right answers.
samples AS (
    SELECT run, doc, pos, text, meta, stops, nullif(field(meta, $field), '[]') AS truth,
        list_min(list_transform(stops, lambda s: nullif(strpos(text, s), 0))) AS stop_at,
        at_limit AND stop_at IS NULL AS cut_off,
        -- A cell can only spell a list. Elsewhere, [1, 2, 3] as text is one answer.
        regexp_matches(corpus, '(?i)\.(csv|tsv|xlsx)\b') AND json_valid(truth)
            AND regexp_matches(truth, '^\[\s*[-\d].*,') AS is_ambiguous,
        CASE WHEN field(meta, $field || '.0') IS NOT NULL OR is_ambiguous
            OR regexp_matches(truth, '^\[\s*["'']')
            THEN coalesce(TRY(truth::JSON::VARCHAR[]), TRY_CAST(truth AS VARCHAR[]))
        END AS items
    FROM sample_texts() JOIN kept USING (run, doc)
    JOIN (SELECT run, corpus FROM main.runs) USING (run)
),
-- The file of grades, with NULL for any column that it lacks.
own_file AS (
    FROM query(coalesce(
        'FROM ''' || replace($grades::VARCHAR, '''', '''''') || '''', 'SELECT NULL AS run LIMIT 0'
    ))
    UNION ALL BY NAME SELECT NULL AS run, NULL AS doc, NULL AS correct, NULL AS given WHERE false
),
own_grades AS (
    SELECT run::VARCHAR AS run, TRY_CAST(doc AS BIGINT) AS doc, count(DISTINCT correct) AS verdicts,
        any_value(correct::VARCHAR) AS written, any_value(given::VARCHAR) AS own_given,
        CASE TRY_CAST(written AS DOUBLE) WHEN 1 THEN true WHEN 0 THEN false
            ELSE CASE lower(written) WHEN 'true' THEN true WHEN 'false' THEN false END
        END AS own_correct
    FROM own_file GROUP BY 1, 2
),
-- Replies and right answers are read alike. A literal text is not searched for its answer.
texts AS (
    SELECT run, doc, 'reply' AS side, 0 AS place,
        $pattern IS NOT NULL OR own_given IS NOT NULL AS is_literal,
        coalesce(own_given, CASE
            WHEN $pattern IS NULL THEN coalesce(left(text, stop_at - 1), text)
            WHEN has_group THEN regexp_extract(text, $pattern::VARCHAR, 1)
            ELSE regexp_extract(text, $pattern::VARCHAR, 0)
        END) AS whole
    FROM samples LEFT JOIN own_grades USING (run, doc), syntax
    UNION ALL
    SELECT run, doc, 'truth', generate_subscripts(coalesce(items, [truth]), 1), false,
        unnest(coalesce(items, [truth]))
    FROM samples
    UNION ALL SELECT run, doc, 'field', 0, true, truth FROM samples
),
-- The part of a text that #### or a box marks as its answer.
marks AS (
    SELECT *, if(is_literal, '', regexp_replace(whole, running_on, '\1')) AS body,
        regexp_extract(body, '(?s)^.*####\s*(.*)', 1) AS after_hashes,
        nullif(split_part(after_hashes, chr(10), 1), '') AS hashed,
        regexp_extract_all(body, a_box, 1)[-1] AS boxed,
        -- In Markdown, #### also starts a heading.
        regexp_matches(after_hashes, '\n\s*\S')
            AND NOT regexp_full_match(hashed, '\W*\d(?:[\d,./]*\d)?(?: [a-z]+)*\W*') AS is_heading,
        if(is_heading OR regexp_matches(after_hashes, a_box), boxed, coalesce(hashed, boxed))
            AS marked
    FROM texts, syntax
),
-- Numbers get one spelling, such as 4.5e33 or 2 1/2. The second text is where they are looked for.
respelt AS (
    SELECT *, coalesce(marked, hashed, nullif(body, ''), whole)
            .regexp_replace('^[\s\pZ]+|[\s\pZ]+$', '', 'g').nullif('') AS answer,
        list_transform([answer, coalesce(marked, nullif(body, ''), whole)], lambda t: t
            .regexp_replace('[⁻⁰¹²³⁴-⁹]+', '^{\0}', 'g')
            .translate('⁻⁰¹²³⁴⁵⁶⁷⁸⁹−', '-0123456789-')
            .translate('０１２３４５６７８９．／％（）－', '0123456789./%()-')
            .regexp_replace('(\d)[，\x{2009}\x{202F}](\d{3})\b', '\1,\2', 'g')
            .regexp_replace('(,\d{3})[，\x{2009}\x{202F}](\d{3})\b', '\1,\2', 'g')
            .replace('{,}', ',').replace('\ ', ' ')
            .regexp_replace(a_font, '\1', 'g').regexp_replace(an_ornament, '', 'g')
            .replace('½', '\frac12').replace('¼', '\frac14').replace('¾', '\frac34')
            .regexp_replace('(\d) *(\\[dt]?frac)', '\1 \2', 'g')
            .regexp_replace('\\[dt]?frac ?(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))', '\1\2/\3\4', 'g')
            .regexp_replace('-\((\d+/\d+)\)', '-\1', 'g')
            .regexp_replace('\^ ?[{(] ?([-+]?\d+) ?[})]', '^\1', 'g')
            .regexp_replace('(\d) *(?:\\times|\\cdot|[×x*·]) *10 ?\^([-+]?\d+)', '\1e\2', 'g')
            .regexp_replace('^( *-?)10 ?\^([-+]?\d+)', '\11e\2')
            .regexp_replace('(\d) ?(?:万亿|trillion\b)', '\1e12 ', 'g')
            .regexp_replace('(\d) ?billion\b', '\1e9 ', 'g')
            .regexp_replace('(\d) ?[亿億]', '\1e8 ', 'g')
            .regexp_replace('(\d) ?千[万萬]', '\1e7 ', 'g')
            .regexp_replace('(\d) ?(?:百[万萬]|million\b)', '\1e6 ', 'g')
            .regexp_replace('(\d) ?[万萬]', '\1e4 ', 'g')
            .regexp_replace('(\d) ?thousand\b', '\1e3 ', 'g')
        ) AS bare
    FROM marks
),
-- Text is compared by its wording, and searched as a phrase with a space at each end.
plain AS (
    SELECT *, lower(nfc_normalize(bare[1])).replace('’', '''')
            .regexp_replace('\b,(\d{3})\b', '\1', 'g')
            .regexp_replace('(\pL) ?[-–.] ?(\pL\pL)', '\1 \2', 'g')
            .regexp_replace('(?:[\s\pZ,"“”]|\bthe\b)+', ' ', 'g')
            .regexp_replace('^ | ?[.。]? ?$', '', 'g')
            .regexp_replace('^\(?([a-z])\)$|^\[([a-z])\]$', '\1\2') AS folded,
        if(folded = '', answer, folded) AS wording, -- an answer such as $ is all ornament
        (' ' || wording || ' ').regexp_replace('[,.;:!()，。：]|(\p{Han})', ' \1 ', 'g')
            .regexp_replace(' +', ' ', 'g') AS phrase
    FROM respelt
),
-- The number that a text stands for, if any.
numerals AS (
    -- The 2 of m^2 is no number, and the dash of 16-3 no sign.
    SELECT *, regexp_replace(bare[2], '(\pL)\^\d', '\1', 'g') AS searched,
        regexp_replace(wording, ' \(\pL[^()+=\\]*\)$', '') AS unitless, -- as in 9 (apples)
        regexp_matches(searched, '[\\√π^<>≤≥±|]|\d!|\d[a-z](?:$|[^\w-])|\w ?[+*] ?\w|/\d+e'
            || '|\b[a-z]\(|\b[a-z] ?[-/] ?\d|\d[a-z]? ?- ?[a-z]\b') AS is_formula,
        regexp_extract_all(searched, '(?:^|[^\w)])(' || a_number || ')', 1) AS found,
        CASE WHEN regexp_full_match(unitless, a_number) THEN unitless
            WHEN regexp_full_match(trim(bare[1]), '\(-?[\d.]+\)\.?') THEN found[1]
            WHEN is_literal THEN NULL
            WHEN marked IS NULL AND side = 'reply' THEN found[-1]
            WHEN marked IS NULL AND NOT regexp_matches(answer, '^[-\d.,]+ *\\(text|mbox|mathrm)')
                THEN NULL
            -- A marked number may have a unit or a name, but be no part of a formula.
            WHEN len(found) = 1 AND NOT is_formula THEN found[1]
            WHEN side = 'reply'
                THEN nullif(regexp_extract(wording, '= ?(' || a_number || ')$', 1), '')
        END AS numeral
    FROM plain
),
-- A decimal with five places and five significant digits may have been rounded, by up to its slack.
numbers AS (
    SELECT *, replace(numeral, ',', '') AS digits,
        regexp_extract(digits, '^-?(?:(\d+) )?([^/]+)/?(\d*)$', ['units', 'top', 'bottom']) AS part,
        coalesce(TRY_CAST(part['units'] AS DOUBLE), 0) + TRY_CAST(part['top'] AS DOUBLE)
            / coalesce(TRY_CAST(part['bottom'] AS DOUBLE), 1) AS size,
        if(digits LIKE '-%', -size, size) + 0 AS worth,
        -- A double would confuse long whole numbers.
        coalesce(
            nullif(regexp_extract(digits, '^(-?[1-9]\d{15,})(?:\.0+)?$', 1), ''),
            printf('%.15g', worth)
        ) AS amount,
        len(regexp_extract(digits, '\.(\d+)$', 1)) AS places,
        CASE WHEN places >= 5 AND size >= pow(10, 4 - places) AND size < 1e9
            THEN 0.501 * pow(10, -places)
        END AS slack
    FROM numerals
),
-- What each sample may say to be right.
truths AS (
    SELECT run, doc, list(coalesce(amount, wording)) AS accepted,
        list({'amount': amount, 'worth': worth, 'slack': slack} ORDER BY place) AS quantities,
        list(phrase) FILTER (trim(phrase) <> '') AS phrases,
        list(found[1]) FILTER (side = 'truth' AND len(found) = 1) AS lone_numbers,
        string_agg(answer, ' | ' ORDER BY place) FILTER (side = 'truth') AS expected,
        list(answer) FILTER (side = 'truth') AS spellings,
        count(amount) FILTER (side = 'truth') > 0 AS wants_number,
        -- LaTeX, code and prose can be right in too many spellings.
        bool_and(
            amount IS NULL AND regexp_matches(wording, '[\\^{=]|\w\(.*\)|(?:\S+ ){15}')
            OR regexp_matches(answer, '\n|\\[dt]?frac')
        ) FILTER (side = 'truth') AS is_opaque
    FROM numbers WHERE side <> 'reply' AND answer IS NOT NULL GROUP BY run, doc
),
-- Each reply beside its right answers, with the signs that its grade may be mistaken.
compared AS (
    SELECT run, doc, pos, cut_off, expected, is_ambiguous, own_correct, is_opaque,
        wants_number AND NOT list_contains(accepted, wording) AS by_number,
        CASE WHEN by_number AND marked IS NULL AND NOT is_literal THEN numeral ELSE answer END
            AS given,
        list_filter(
            quantities, lambda q: abs(q.worth - worth) <= greatest(q.slack, slack)
        )[1].amount AS rounded,
        CASE WHEN given IS NULL THEN NULL
            WHEN by_number OR numeral = wording THEN coalesce(rounded, amount, wording) ELSE wording
        END AS vote,
        coalesce(list_contains(accepted, vote), false) AS is_equal,
        $grades IS NULL AND $pattern IS NULL
            AND avg(is_opaque::INTEGER) OVER (PARTITION BY run) > 0.5 AS is_beyond_us,
        list_bool_and(list_transform(spellings, lambda a: list_bool_or(
            list_transform(stops, lambda s: contains(rtrim(a, '.'), s))
        ))) AS holds_stop,
        NOT wants_number AND list_bool_or(list_transform(phrases, lambda a: contains(phrase, a)))
            AS is_buried,
        NOT wants_number AND list_contains(lone_numbers, found[-1]) AS shares_number,
        (marked IS NOT NULL OR is_literal) AND amount IS NULL
            AND regexp_matches(wording, '[\\^{√π]') AS is_latex,
        by_number AND marked IS NULL AND NOT is_literal
            AND regexp_matches(searched, '(?:(?:\\sqrt|√|\d\^)\{?-?[\d.]+|\d ?(?:\\pi\b|π))\D*$')
            AS ends_in_formula,
        wants_number AND regexp_full_match(wording, '[a-z]') AS is_letter,
        wants_number AND (
            list_contains(accepted, regexp_extract(digits, '^(.+)e\d+$', 1))
            OR regexp_matches(answer, '\d[千万萬亿億]\d')
        ) AS is_scaled,
        given IS NULL AND avg((given IS NULL)::INTEGER) OVER (PARTITION BY run) > 0.5
            AS is_mostly_blank,
        $pattern IS NOT NULL AND is_equal AND numeral IS NOT NULL AND NOT regexp_matches(
            text,
            '(?:^|[^-\d.,]|\D[.,]|\w-)' || regexp_escape(answer) || '(?:$|[^\d.,]|[.,](?:$|\D))'
        ) AS is_fragment
    FROM samples JOIN (FROM numbers WHERE side = 'reply') USING (run, doc)
    LEFT JOIN truths USING (run, doc) LEFT JOIN own_grades USING (run, doc)
    -- A run without any right answer is about something else.
    QUALIFY count(if($grades IS NULL, expected, written)) OVER (PARTITION BY run) > 0
),
-- Refuses a field or a file of grades that is of no use.
checked AS (
    SELECT CASE
        WHEN NOT EXISTS (FROM samples) THEN true
        WHEN $grades IS NULL THEN if(EXISTS (FROM truths), true, error(format(
            'No prompt has the field {}. Name the right answer''s with field=. Their fields: {}.',
            $field, (
                SELECT coalesce(nullif(array_to_string(json_keys(min(meta)), ', '), ''), 'none')
                FROM samples
            )
        )))
        WHEN NOT EXISTS (FROM own_grades JOIN samples USING (run, doc) WHERE written IS NOT NULL)
            THEN error($grades || ' grades none of these samples. It needs the columns run, doc '
                || 'and correct, with run and doc as in the view documents.')
        WHEN EXISTS (FROM own_grades WHERE verdicts > 1)
            THEN error($grades || ' gives one sample two different grades.')
        WHEN EXISTS (FROM own_grades WHERE written IS NOT NULL AND own_correct IS NULL)
            THEN error('In ' || $grades || ', correct must be true, false, 1 or 0.')
        ELSE true
    END AS is_usable
)
SELECT run, doc, pos, given, expected,
    CASE WHEN $grades IS NOT NULL THEN own_correct
        WHEN expected IS NOT NULL AND NOT is_beyond_us THEN is_equal
    END AS correct,
    cut_off, vote,
    CASE
        WHEN $grades IS NOT NULL AND correct IS NULL THEN 'Left out: no grade in ' || $grades || '.'
        WHEN $grades IS NOT NULL THEN NULL
        WHEN expected IS NULL THEN 'Left out: the prompt has no right answer.'
        WHEN is_beyond_us THEN 'No grade: most right answers are LaTeX, code or long text, which '
            || 'tailwh cannot compare. Bring your own with grades=FILE, as docs/cookbook.md shows.'
        WHEN is_fragment THEN 'The pattern took only part of a number, which then counts as right.'
        WHEN is_ambiguous THEN 'A cell such as [1, 2] is read as a list of right answers. If it is '
            || 'one answer, write it as ["[1, 2]"].'
        WHEN ends_in_formula THEN 'The reply''s last number is part of a formula, and is graded '
            || 'without the rest of it.'
        WHEN correct THEN NULL
        WHEN is_opaque THEN 'The right answer is LaTeX, code or long text, so another spelling of '
            || 'it counts as wrong. grades=FILE takes your own grades.'
        WHEN holds_stop THEN 'The right answer contains a --stop, so no sample can finish it.'
        WHEN is_buried THEN 'The right answer is only a part of the reply, which counts as wrong. '
            || 'pattern= can pick it out.'
        WHEN is_latex THEN 'The reply is LaTeX that tailwh cannot compare, which counts as wrong. '
            || 'grades=FILE takes your own grades.'
        WHEN shares_number THEN 'The reply has the right answer''s number but not its text, which '
            || 'counts as wrong. If that is a unit, put it in brackets, as in 9 (apples).'
        WHEN is_scaled THEN 'A number such as 12 million or 12万 counts as wrong for 12, and one '
            || 'such as 3万5000 is not read whole.'
        WHEN is_letter THEN 'The reply is a letter and the right answer a number, which counts as '
            || 'wrong. If the field numbers the choices, give it their letters.'
        WHEN is_mostly_blank THEN 'Most samples have no answer, which counts as wrong. Check that '
            || 'they are of the field''s kind, such as numbers, and that any pattern matches.'
    END AS warning
-- The union makes the checks run even where nothing is left to grade.
FROM (FROM compared UNION ALL BY NAME SELECT NULL AS run FROM checked WHERE NOT is_usable)
ORDER BY run, doc
