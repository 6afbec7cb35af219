// The truncation rules on a spectrum, as queries/macros/truncation.sql has them.
// A place counts levels: 33.5 is after 33 of them, and half of the next one's tokens.

const clamped = share => Math.min(Math.max(share, 0), 1);

function running(values) {
  const totals = [0];
  for (const value of values) totals.push(totals.at(-1) + value);
  return totals;
}

function countUnder(sorted, value) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1; else high = middle;
  }
  return low;
}

function totalAt(totals, place) {
  const n = Math.floor(place), part = place - n;
  return (1 - part) * totals[n] + part * (totals[n + 1] ?? totals[n]);
}

function placeOfTotal(totals, total) {
  const n = Math.max(countUnder(totals, total) - 1, 0), step = totals[n + 1] - totals[n];
  return n + (step ? Math.max(total - totals[n], 0) / step : 0);
}

function wholeTokens(counts, place, back) {
  const n = Math.floor(place);
  if (n >= counts.length) return n;
  return n + Math.ceil((place - n) * counts[n] - back + (2 * back - 1) * 1e-7) / counts[n];
}

// One position's distribution at a temperature. Costs are surprisals.
class Tempered {
  constructor(token, temperature) {
    const {logprobs, counts} = token, depths = Array.from(logprobs, l => (logprobs[0] - l) / temperature);
    const logTotal = Math.log(depths.reduce((sum, d, n) => sum + counts[n] * Math.exp(-d), 0));
    this.counts = counts;
    this.costs = depths.map(d => d + logTotal);
    this.bin = SETTINGS.bin / temperature;
    this.goldCost = logTotal + (token.surprisal + logprobs[0]) / temperature;
    this.sigma = token.logprob_sd / temperature;
    const masses = this.costs.map((cost, n) => counts[n] * Math.exp(-cost));
    this.massTo = running(masses);
    this.tokensTo = running(counts);
    this.entropyTo = running(masses.map((mass, n) => mass * this.costs[n]));
    this.entropy = this.entropyTo.at(-1);
    this.squares = masses.reduce((sum, mass, n) => sum + mass * Math.exp(-this.costs[n]), 0);
    this.front = this.placeOfRank(100);
  }

  placeOfRank(rank) {
    return Math.min(placeOfTotal(this.tokensTo, rank), this.costs.length);
  }

  placeOfCost(most) {
    const {costs, bin} = this, head = SETTINGS.head;
    const n = countUnder(costs, 1e-9 + Math.min(most, Math.max(most - bin / 2, costs[head - 1] ?? most)));
    return n + (n >= head && n < costs.length ? clamped((most - costs[n]) / bin + 0.5) : 0);
  }

  // The running share of the 100 leading tokens' entropy.
  shareTo() {
    const mass = totalAt(this.massTo, this.front), log = Math.log(mass);
    const whole = Math.max(totalAt(this.entropyTo, this.front) + mass * log, 1e-300);
    return this.massTo.slice(0, Math.ceil(this.front) + 1).map((m, n) => (this.entropyTo[n] + m * log) / whole);
  }

  gold(rank) {
    const above = totalAt(this.massTo, this.placeOfRank(rank - 1));
    const mirror = totalAt(this.massTo, this.placeOfCost(2 * this.entropy - this.goldCost));
    return {
      surprisal: this.goldCost, rank, gold_mass_above: above, entropy: this.entropy,
      gold_typical_mass: this.goldCost < this.entropy ? mirror - above - Math.exp(-this.goldCost) : above - mirror,
      top1_mass: Math.exp(-this.costs[0]), logprob_sd: this.sigma, simpson: this.squares,
    };
  }

  // The places between which a rule keeps tokens. Only typical drops the most probable ones.
  places(rule, threshold) {
    const {costs, counts, massTo, entropy} = this, log = Math.log(threshold);
    const within = place => Math.min(place, costs.length);
    if (rule === "top_k") return [0, this.placeOfRank(Math.floor(threshold))];
    if (rule === "top_p") return [0, wholeTokens(counts, within(placeOfTotal(massTo, threshold)), 0)];
    if (rule === "top_h") {
      return [0, Math.min(wholeTokens(counts, within(placeOfTotal(this.shareTo(), threshold)), 1), this.front)];
    }
    if (rule === "typical") {
      const mirrors = costs.slice(0, countUnder(costs, entropy)).map(c => this.placeOfCost(2 * entropy - c - 2e-9));
      const closer = mirrors.map((mirror, n) => massTo[n + 1] - totalAt(massTo, mirror));
      const n = countUnder(closer, 1e-12 - threshold), splits = n < closer.length;
      const low = n + (splits ? 1 - clamped(Math.ceil((threshold + closer[n]) * Math.exp(costs[n])) / counts[n]) : 0);
      const high = wholeTokens(counts, within(placeOfTotal(massTo, totalAt(massTo, low) + threshold)), 0);
      return [low, Math.max(high, splits ? Math.max(n + 1, mirrors[n]) : 0)];
    }
    return [0, within(this.placeOfCost({
      epsilon: -log, eta: Math.max(-log, entropy - log / 2), min_p: costs[0] - log, top_a: 2 * costs[0] - log,
      top_n_sigma: costs[0] + threshold * this.sigma, p_less: -Math.log(this.squares),
    }[rule]))];
  }

  kept(rule, threshold) {
    const [low, end] = this.places(rule, threshold), high = Math.max(1, end);
    const [first, last] = [low, high].map(place => totalAt(this.tokensTo, place));
    const mass = totalAt(this.massTo, high) - totalAt(this.massTo, low);
    return {first, last, size: Math.round(last - first), cutMass: clamped(1 - mass)};
  }
}

// Whether a rule cuts the real token, or null where the run lacks the figures to tell.
function isCut(token, tempered, {rule, threshold, temperature}) {
  if (token.rank === null || (!tempered && (temperature !== 1 || rule === "top_h"))) return null;
  const t = temperature === 1 ? token : tempered.gold(token.rank), logTop = Math.log(t.top1_mass);
  if (rule === "top_k") return t.rank > threshold;
  if (rule === "top_p") return t.gold_mass_above + 1e-12 > threshold;
  if (rule === "typical") return t.gold_typical_mass + 1e-12 > threshold;
  if (t.rank === 1) return false;
  if (rule === "top_h") {
    const place = Math.min(tempered.placeOfRank(t.rank), tempered.front);
    return t.rank > 100 || totalAt(tempered.shareTo(), place) > threshold;
  }
  if (rule === "top_n_sigma") return (logTop + t.surprisal) / t.logprob_sd > threshold;
  if (rule === "p_less") return Math.log(t.simpson) + t.surprisal > 0;
  const score = {
    epsilon: t.surprisal, eta: Math.min(t.surprisal, 2 * (t.surprisal - t.entropy)),
    min_p: logTop + t.surprisal, top_a: 2 * logTop + t.surprisal,
  }[rule];
  return score > -Math.log(threshold);
}
