// The viewer shows one passage of one or two runs, and the details of the chosen token.

const SHARES = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99, 0.999];
const decades = (low, high) => [...Array(high - low).keys()].flatMap(n => [1, 2, 3, 5].map(d => +`${d}e${low + n}`));
const THRESHOLDS = {
  top_k: decades(0, 4), top_p: SHARES, typical: SHARES, top_h: SHARES, epsilon: decades(-6, 0), eta: decades(-6, 0),
  min_p: decades(-4, 0), top_a: decades(-3, 0), top_n_sigma: [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4], p_less: [null],
};
const FIGURES = {surprisal: "surprisal", rank: "rank", entropy: "entropy", kl: "KL", difference: "difference"};
const OF_A_PAIR = ["kl", "difference"];

function unpacked(text, Kind) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let n = 0; n < binary.length; n++) bytes[n] = binary.charCodeAt(n);
  return new Kind(bytes.buffer);
}

function sideOf({levels, logprobs, counts, figures, ...rest}) {
  const all = unpacked(logprobs, Float32Array), sizes = unpacked(counts, Uint32Array), starts = running(levels);
  const tokens = levels.map((_, n) => {
    const token = {};
    for (const [name, values] of Object.entries(figures)) {
      const isInfinite = name in FIGURES && typeof values[n] === "string";
      token[name] = isInfinite ? Number(values[n].replace("inf", "Infinity")) : values[n];
    }
    token.logprobs = all.subarray(starts[n], starts[n + 1]);
    token.counts = sizes.subarray(starts[n], starts[n + 1]);
    return token;
  });
  return {...rest, tokens, spans: [], hasSpectra: levels.length > 0 && levels.every(Boolean)};
}

function ordinal(number) {
  const rule = new Intl.PluralRules("en", {type: "ordinal"}).select(number);
  return number + ({one: "st", two: "nd", few: "rd"}[rule] ?? "th");
}

class Viewer {
  constructor(root, data) {
    Object.assign(this, {root, aligned: data.aligned, shadings: data.shadings, sides: data.sides.map(sideOf)});
    this.tokens = this.sides[0].tokens;
    this.colourings = Object.keys(FIGURES).filter(by => this.tokens.every(token => token[by] !== null));
    this.by = data.by ?? [...OF_A_PAIR, "surprisal"].find(by => this.colourings.includes(by));
    // Values that were imported after a temperature are compared at that temperature.
    const temperature = this.sides.map(side => side.temperature).find(heat => heat !== 1) ?? 1;
    this.cut = data.cut ?? {rule: "", threshold: null, temperature};
    this.legend = make("p", {className: "legend"});
    this.heading = make("p", {className: "place", ariaLive: "polite"});
    this.details = make("div", {className: "details"});
    const notes = [data.remark, ...this.sides.map(side => side.note)];
    if (this.sides.length > 1 && !this.aligned) notes.push("The two runs cut the text into different tokens, so each shows its own figures.");
    const columns = make("div", {className: "columns"}, ...this.sides.map((side, number) => this.column(side, number)));
    const remark = make("p", {className: "remark"}, notes.filter(Boolean).join(" "));
    root.replaceChildren(remark, this.controls(), this.legend, columns, this.heading, this.details);
    this.paint();
    const asked = this.tokens.findIndex(token => token.pos === data.at), largest = this.bySize()[0];
    const index = asked >= 0 ? asked : this.aligned ? largest : 0;
    this.choose(index, index === largest ? 0 : -1);
  }

  column(side, number) {
    side.box = make("div", {className: "text", tabIndex: 0, role: "group", ariaLabel: `The tokens of ${side.run}`});
    const badge = words => side.box.append(make("b", {className: "role", textContent: words}));
    let turn = null;
    for (const [text, first, end, isPrompt] of side.pieces) {
      const span = make("span", {textContent: text, className: end ? "token" : "unscored"});
      if (isPrompt) badge("prompt");
      if (end && side.tokens[first].turn !== turn) {
        turn = side.tokens[first].turn;
        badge(`assistant, message ${turn}`);
      }
      if (end) {
        span.indices = [...Array(end - first).keys()].map(n => first + n);
        span.classList.toggle("marked", span.indices.some(n => side.tokens[n].marked));
        // Each click goes on to the next of the tokens that share a character.
        span.onclick = () => this.choose(first <= side.index && side.index < end - 1 ? side.index + 1 : first, -1, side);
        for (const n of span.indices) side.spans[n] = span;
      }
      side.box.append(span);
      if (isPrompt) badge(side.afterPrompt);
    }
    side.box.onscroll = () => this.follow(side);
    side.tally = make("span", {className: "quiet"});
    return make("div", {}, make("h4", {}, this.name(number), " ", side.tally), side.box);
  }

  // Scrolls the other text to the same tokens, though its prompt may have another length.
  follow(side) {
    const other = this.aligned && this.sides.find(one => one !== side);
    if (!other || side.box.scrollTop === side.followedTo) return;
    other.box.scrollTop = side.box.scrollTop + other.spans[0].offsetTop - side.spans[0].offsetTop;
    [other.followedTo, side.followedTo] = [other.box.scrollTop, null];
  }

  name(number) {
    return make("span", {}, make("i", {className: `mark run${number}`}), this.sides[number].run);
  }

  controls() {
    const select = (name, choices, value, change) => {
      const element = make("select", {name, onchange: () => change(element.value)});
      element.append(...choices.map(choice => make("option", {value: choice, textContent: FIGURES[choice] ?? (choice || "none")})));
      element.value = value;
      return element;
    };
    const field = (words, ...parts) => make("label", {}, `${words} `, ...parts);
    const heat = make("input", {type: "range", name: "temperature", min: 0.1, max: Math.max(2, this.cut.temperature), step: 0.05});
    const level = make("input", {type: "range", name: "threshold", min: 0});
    const outputs = [make("output"), make("output")], threshold = field("Threshold", level, outputs[1]);
    let steps = [];
    const show = () => {
      outputs[0].value = this.cut.temperature;
      outputs[1].value = this.cut.threshold ?? "";
      threshold.hidden = steps.length < 2;
    };
    const changed = reorders => {
      if (reorders) this.place = -1;
      show();
      this.paint();
      this.describe();
    };
    const setRule = (rule, threshold) => {
      steps = [...new Set([...THRESHOLDS[rule] ?? [], threshold])].sort((a, b) => a - b);
      level.max = steps.length - 1;
      level.value = steps.indexOf(threshold);
      Object.assign(this.cut, {rule, threshold});
    };
    setRule(this.cut.rule, this.cut.threshold);
    heat.value = this.cut.temperature;
    show();
    heat.oninput = () => { this.cut.temperature = +heat.value; changed(true); };
    level.oninput = () => { this.cut.threshold = steps[level.value]; changed(false); };
    const rules = select("rule", ["", ...Object.keys(THRESHOLDS)], this.cut.rule, rule => {
      setRule(rule, SETTINGS.usual[rule] ?? null);
      changed(false);
    });
    const button = (words, step) => make("button", {textContent: words, onclick: () => this.nextLargest(step)});
    const canHeat = this.sides.some(side => side.hasSpectra);
    const canCut = this.sides.some(side => side.tokens.some(token => token.rank !== null));
    return make("div", {className: "controls"},
      field("Colour", select("by", this.colourings, this.by, by => { this.by = by; changed(true); })),
      make("span", {}, button("Next largest (n)", 1), " ", button("Back (p)", -1)),
      ...canHeat ? [field("Temperature", heat, outputs[0])] : [], ...canCut ? [field("Rule", rules), threshold] : []);
  }

  tempered(token, temperature = this.cut.temperature) {
    if (token.logprobs.length && token.temperature !== temperature) {
      Object.assign(token, {temperature, tempered: new Tempered(token, temperature)});
    }
    return token.tempered;
  }

  // The temperature at which a figure is known. Only spectra can follow the slider, and KL cannot.
  heatOf(by, side) {
    if (by === "kl") return 1;
    const fixed = (by === "difference" ? this.sides : [side]).find(one => !one.hasSpectra);
    return fixed?.temperature ?? this.cut.temperature;
  }

  figure(by, side, index, heat = this.heatOf(by, side)) {
    const token = side.tokens[index];
    if (by === "difference" && this.aligned) {
      const [first, second] = this.sides.map(one => this.figure("surprisal", one, index, heat));
      return first === second ? 0 : first - second;
    }
    if (heat === 1 || !side.hasSpectra || !["surprisal", "entropy"].includes(by)) return token[by];
    return this.tempered(token, heat)[by === "entropy" ? "entropy" : "goldCost"];
  }

  // Names a figure's temperature, unless everything on the page is at temperature 1.
  atHeat(by, side) {
    const heats = this.sides.map(one => one.hasSpectra ? null : one.temperature);
    if (by === "difference" && !heats.includes(null) && heats[0] !== heats[1]) return ` between temperatures ${heats.join(" and ")}`;
    const heat = this.heatOf(by, side);
    return by === "rank" || (heat === 1 && this.cut.temperature === 1) ? "" : ` at temperature ${heat}`;
  }

  explain() {
    const {words, labels} = this.shadings[this.by], [first, second] = this.sides;
    const swatches = labels.map((label, n) => make("span", {textContent: label, style: `background: ${this.colour(n)}`}));
    const isStuck = side => this.by !== "rank" && this.heatOf(this.by, side) !== this.cut.temperature;
    const stuck = this.sides.filter(isStuck), lacking = this.sides.find(side => !side.hasSpectra);
    const said = [{
      surprisal: "A stronger colour marks a token that the model expected less.",
      rank: "Rank 1 is the model's first guess.",
      entropy: "A stronger colour marks a place where the model was less sure.",
      kl: "A stronger colour marks a place where the two runs' predictions differ more.",
      difference: `Blue tokens are likelier for ${first.run}, and orange ones for ${second?.run}.`,
    }[this.by]];
    if (stuck.length && this.by === "kl") said.push("KL is stored for temperature 1, so it does not follow the slider.");
    else if (stuck.length) said.push(`${lacking.run} has no spectra, so its colours do not follow the slider.`);
    const title = (this.by === "difference" ? "difference in log-probability" : words) + this.atHeat(this.by, first);
    const scale = make("b", {className: "scale"}, ...swatches);
    this.legend.replaceChildren(`${title[0].toUpperCase()}${title.slice(1)}: `, scale, " ", make("small", {}, said.join(" ")));
  }

  colour(number) {
    const {colours, dark} = this.shadings[this.by];
    return `light-dark(${colours[number]}, ${dark[number]})`;
  }

  paint() {
    this.explain();
    // Both texts then look the same, so a narrow screen shows only one.
    this.root.classList.toggle("twins", OF_A_PAIR.includes(this.by) && !this.cut.rule && this.sides.every(
      side => side.box.textContent === this.sides[0].box.textContent));
    const {edges} = this.shadings[this.by], needsSpectra = this.cut.temperature !== 1 || this.cut.rule === "top_h";
    for (const side of this.sides) {
      for (const token of side.tokens) {
        token.cut = this.cut.rule ? isCut(token, needsSpectra && this.tempered(token), this.cut) : false;
      }
      for (const span of new Set(side.spans)) {
        const value = span.indices.map(n => this.figure(this.by, side, n)).reduce((a, b) => Math.abs(b) > Math.abs(a) ? b : a);
        span.style.background = value === null ? "" : this.colour(edges.filter(edge => edge <= value).length);
        span.classList.toggle("cut", span.indices.some(n => side.tokens[n].cut));
      }
      const cut = side.tokens.filter(token => token.cut).length, isKnown = side.tokens.every(token => token.cut !== null);
      const tally = isKnown ? `${cut} of ${side.tokens.length} real tokens are cut.` : "This cut needs spectra, which the run lacks.";
      side.tally.textContent = this.cut.rule ? tally : "";
    }
  }

  // Finds the token of another side that holds this one's first byte.
  counterpart(side, index, other) {
    if (this.aligned || side === other) return index;
    return Math.max(0, other.tokens.findLastIndex(token => token.byte <= side.tokens[index].byte));
  }

  bySize() {
    const sizes = this.tokens.map((_, n) => Math.min(Math.abs(this.figure(this.by, this.sides[0], n)), Number.MAX_VALUE));
    return [...sizes.keys()].sort((a, b) => sizes[b] - sizes[a]);
  }

  // After any other way of choosing a token, and after the order has changed, it starts at the largest.
  nextLargest(step) {
    const order = this.bySize(), place = Math.min(Math.max(this.place + step, 0), order.length - 1);
    this.choose(order[place], place);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const places = {ArrowLeft: this.chosen - 1, ArrowRight: this.chosen + 1, Home: 0, End: this.tokens.length - 1};
    if (event.key === "n" || event.key === "p") this.nextLargest(event.key === "n" ? 1 : -1);
    else if (event.key in places && !event.target.matches("input, select")) this.choose(places[event.key]);
    else return;
    event.preventDefault();
  }

  // `place` is the token's place in the order of size, or -1 if it was not reached in that order.
  choose(index, place = -1, from = this.sides[0]) {
    if (!from.tokens[index]) return;
    for (const side of this.sides) {
      side.spans[side.index]?.classList.remove("chosen");
      side.index = this.counterpart(from, index, side);
      const span = side.spans[side.index], {box} = side;
      if (!span) continue;
      span.classList.add("chosen");
      const top = span.offsetTop;
      if (top < box.scrollTop || top > box.scrollTop + box.clientHeight - 30) box.scrollTop = top - box.clientHeight / 2;
      side.followedTo = box.scrollTop;
    }
    Object.assign(this, {chosen: this.sides[0].index, place});
    this.describe();
  }

  guesses({side, token, tempered, kept, number}) {
    const [surprisal, entropy] = ["surprisal", "entropy"].map(by => this.figure(by, side, side.index));
    let figures = `“${token.text}” has probability ${rounded(Math.exp(-surprisal))}${this.atHeat("surprisal", side)}`;
    if (token.rank !== null) figures += ` and rank ${token.rank.toLocaleString("en")}. The entropy is ${rounded(entropy)}`;
    const table = make("table", {className: "guesses"}, ...token.guesses.map(([id, text, own], n) => {
      const share = tempered ? Math.exp(-tempered.costs[n]) : own;
      const bar = make("i", {className: `run${number}`, style: `width: ${100 * share}%`});
      const row = make("tr", {title: `${text} (id ${id})`}, make("td", {}, text), make("td", {className: "number"}, rounded(share)), make("td", {}, bar));
      row.classList.toggle("real", id === token.token_id);
      row.classList.toggle("cut", Boolean(kept) && (n + 0.5 < kept.first || n + 0.5 > kept.last));
      return row;
    }));
    const rule = kept ? `The rule keeps ${kept.size.toLocaleString("en")} tokens, and cuts ${rounded(100 * kept.cutMass)}% of the probability.` : "";
    const part = make("p", {className: "part"}, this.aligned ? "" : token.part);
    return make("div", {}, make("h4", {}, this.name(number)), part, make("p", {}, `${figures}.`), table, make("p", {className: "kept"}, rule));
  }

  describe() {
    const chosen = this.sides.flatMap((side, number) => {
      const token = side.tokens[side.index], tempered = token && this.tempered(token);
      const kept = tempered && this.cut.rule ? tempered.kept(this.cut.rule, this.cut.threshold) : null;
      return token ? [{side, token, tempered, kept, number}] : [];
    });
    if (!chosen.length) return;
    const {side, token} = chosen[0], curved = chosen.filter(one => one.tempered);
    const order = this.place < 0 ? "" : `, the ${this.place ? `${ordinal(this.place + 1)} ` : ""}largest ${FIGURES[this.by]}`;
    const figures = OF_A_PAIR.filter(by => token[by] !== null).map(
      by => `The ${FIGURES[by]}${this.atHeat(by, side)} is ${rounded(this.figure(by, side, side.index))}.`);
    const said = [...figures, this.aligned ? token.part : ""].join(" ");
    this.heading.replaceChildren(make("b", {}, `Position ${token.pos}${order}.`), " ", said);
    const lacking = "There is no curve, since that needs spectra: the probabilities of all tokens.";
    const picture = curved.length ? curve(curved) : make("p", {className: "quiet"}, lacking);
    this.details.replaceChildren(...chosen.map(one => this.guesses(one)), make("div", {className: "curve"}, picture));
  }
}
