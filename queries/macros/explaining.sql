-- The evidence for each hypothesis about scored text, as a sentence.

CREATE MACRO _spelt(bounds, scale, style) AS
    printf(style, scale * bounds.value)
    || coalesce(printf(' (± ' || style || ')', abs(scale) * (bounds.ci_high - bounds.ci_low) / 2), '');

CREATE MACRO _more_or_less(bounds, scale, style, unit) AS
    _spelt(bounds, if(bounds.value < 0, -scale, scale), style) || unit || if(bounds.value < 0, ' less', ' more');

-- `figure` is the tail's mass, or the ceiling of the mixing.
CREATE MACRO _explained(k, bounds, figure, versus, tail) AS CASE k
    WHEN 1 THEN 'A real token gets ' || _more_or_less(bounds, 1, '%.4f', '')
        || ' probability than the model expects. Smoothing would give it more.'
    WHEN 2 THEN printf('Tokens under %g hold %.2f%% of the model''s mass: ', tail::DOUBLE, 100 * figure)
        || _more_or_less(bounds, 100, '%.2f', ' points') || ' than of the real text.'
    WHEN 3 THEN 'The fit to ' || coalesce(versus, 'the text') || ' needs ' || _spelt(bounds, 100, '%.1f%%')
        || printf(' uniform noise, and the least likely token allows from 0 to %.2g%%.', 100 * figure)
    WHEN 4 THEN 'Of this and ' || versus || ', the worse model has ' || _more_or_less(bounds, 1, '%.3f', ' nats')
        || ' entropy.'
    WHEN 5 THEN 'Tokens that ' || versus || ' finds far less likely hold ' || _more_or_less(bounds, 100, '%.1f', ' points')
        || ' of the tail''s mass than of the head''s.'
    WHEN 6 THEN 'It has ' || _more_or_less(bounds, 100, '%.1f', ' points') || ' of its mass above all mistakes than '
        || versus || ' has.'
END;
