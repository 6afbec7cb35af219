-- The truncation rules, for a token t and the distribution that it stands in.

CREATE MACRO _candidate(logprob, rank, mass_above, typical_mass, entropy, top1_mass, logprob_sd) AS {
    rank: rank, mass_above: mass_above, typical_mass: typical_mass, prob: exp(logprob),
    -- prob >= min(eta, sqrt(eta) * exp(-entropy)), solved for eta
    eta: exp(greatest(logprob, 2 * (logprob + entropy))),
    share_of_top: exp(logprob) / top1_mass,
    sigmas: (ln(top1_mass) - logprob) / logprob_sd
};

CREATE MACRO _survives(rule_name, threshold, t) AS CASE rule_name
    WHEN 'top_k' THEN t.rank <= threshold
    WHEN 'top_p' THEN t.mass_above < threshold
    WHEN 'epsilon' THEN t.prob >= threshold OR t.rank = 1
    WHEN 'eta' THEN t.eta >= threshold OR t.rank = 1
    WHEN 'typical' THEN t.typical_mass < threshold
    WHEN 'min_p' THEN t.share_of_top >= threshold OR t.rank = 1
    WHEN 'top_n_sigma' THEN t.sigmas <= threshold OR t.rank = 1
END;

CREATE MACRO _cut(rule_name, threshold, usual, gold, sampled) AS {
    rule: rule_name, threshold: threshold::DOUBLE, usual: usual,
    gold: count(*) - count_if(_survives(rule_name, threshold::DOUBLE, gold)),
    sampled: count(*) - count_if(_survives(rule_name, threshold::DOUBLE, sampled))
};

-- The third of the six thresholds is the usual one.
CREATE MACRO _sweep(rule_name, a, b, c, d, e, f, gold, sampled) AS [
    _cut(rule_name, a, false, gold, sampled), _cut(rule_name, b, false, gold, sampled),
    _cut(rule_name, c, true, gold, sampled), _cut(rule_name, d, false, gold, sampled),
    _cut(rule_name, e, false, gold, sampled), _cut(rule_name, f, false, gold, sampled)
];
