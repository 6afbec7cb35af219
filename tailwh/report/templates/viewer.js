// The viewer. A corpus's text only ever becomes textContent.

const LINES = ["#0072B2", "#D55E00"];
const SHARES = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99, 0.999];
const decades = (low, high) => [...Array(high - low).keys()].flatMap(n => [1, 2, 3, 5].map(d => +`${d}e${low + n}`));
const THRESHOLDS = {
  top_k: decades(0, 4), top_p: SHARES, typical: SHARES, top_h: SHARES, epsilon: decades(-6, 0), eta: decades(-6, 0),
  min_p: decades(-4, 0), top_a: decades(-3, 0), top_n_sigma: [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4], p_less: [null],
};

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function drawn(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function rounded(value) {
  if (value === null) return "–";
  if (!isFinite(value)) return value > 0 ? "∞" : "−∞";
  return value && Math.abs(value) < 1e-3 ? value.toExponential(1) : String(+value.toPrecision(3));
}

function unpacked(text, Kind) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let n = 0; n < binary.length; n++) bytes[n] = binary.charCodeAt(n);
  return new Kind(bytes.buffer);
}

function tokensOf({run, pieces, levels, logprobs, counts, token, guesses, ...figures}) {
  const all = unpacked(logprobs, Float32Array), sizes = unpacked(counts, Uint32Array), starts = running(levels);
  return token.map((text, n) => {
    const own = {text, guesses: guesses[n]};
    for (const name in figures) own[name] = {inf: Infinity, "-inf": -Infinity}[figures[name][n]] ?? figures[name][n];
    own.logprobs = all.subarray(starts[n], starts[n + 1]);
    own.counts = sizes.subarray(starts[n], starts[n + 1]);
    return own;
  });
}

function curve(chosen) {
  const width = 380, height = 220, left = 46, bottom = 34;
  const ranks = Math.log10(Math.max(10, ...chosen.map(one => one.tempered.tokensTo.at(-1))));
  const costs = chosen.flatMap(({tempered}) => [Math.min(tempered.costs.at(-1), 28), tempered.goldCost]);
  const depth = Math.max(2, Math.ceil(Math.max(...costs.filter(isFinite)) / Math.LN10));
  const x = rank => left + (width - left - 10) * Math.log10(Math.max(rank, 1)) / ranks;
  const y = cost => 8 + (height - bottom - 8) * Math.min(cost / Math.LN10 / depth, 1);
  const label = (at, text, more = {}) => drawn("text", {x: at[0], y: at[1], "text-anchor": "middle", ...more}, text);
  const svg = drawn("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Probability against rank"});
  for (let n = 0; n <= ranks; n++) {
    svg.append(drawn("path", {d: `M${x(10 ** n)} 8V${height - bottom}`, class: "grid"}));
    svg.append(label([x(10 ** n), height - bottom + 13], (10 ** n).toLocaleString("en")));
  }
  for (let n = 0; n <= depth; n += Math.ceil(depth / 6)) {
    svg.append(drawn("path", {d: `M${left} ${y(n * Math.LN10)}H${width - 10}`, class: "grid"}));
    svg.append(label([left - 4, y(n * Math.LN10) + 4], n ? `1e-${n}` : "1", {"text-anchor": "end"}));
  }
  svg.append(label([(left + width) / 2, height - 4], "rank; a ring is the real token, and dots are cut"));
  svg.append(label([-height / 2 + 12, 10], "probability", {transform: "rotate(-90)"}));
  for (const {tempered, token, kept, number} of chosen) {
    const points = tempered.costs.flatMap((cost, n) => [[tempered.tokensTo[n] + 1, cost], [tempered.tokensTo[n + 1], cost]]);
    const line = (some, more) => drawn("polyline", {
      points: some.map(([rank, cost]) => `${x(rank)},${y(cost)}`).join(" "), fill: "none", stroke: LINES[number], ...more,
    });
    const left = points.filter(([rank]) => !kept || (rank > kept.first && rank <= kept.last + 0.5));
    svg.append(line(points, {"stroke-dasharray": "1.5 3", "stroke-width": 1.5}), line(left, {"stroke-width": 2.2}));
    svg.append(drawn("circle", {
      cx: x(token.rank), cy: y(tempered.goldCost), r: 5 + 2 * number, fill: "none", stroke: LINES[number], "stroke-width": 2,
    }));
  }
  return svg;
}

class Viewer {
  constructor(root, data) {
    this.sides = data.sides.map(side => ({run: side.run, pieces: side.pieces, tokens: tokensOf(side), spans: []}));
    this.aligned = data.aligned;
    this.tokens = this.sides[0].tokens;
    this.colourings = Object.keys(SETTINGS.shadings).filter(by => this.tokens.every(token => token[by] !== null));
    this.by = data.by ?? ["kl", "difference", "surprisal"].find(by => this.colourings.includes(by));
    this.cut = data.cut ?? {rule: "", threshold: null, temperature: 1};
    this.legend = make("p", {className: "legend"});
    this.details = make("div", {className: "details", ariaLive: "polite"});
    const columns = make("div", {className: "columns"}, ...this.sides.map((side, number) => this.column(side, number)));
    root.replaceChildren(this.controls(), this.legend, columns, this.details);
    root.onkeydown = event => this.press(event);
    this.chosen = this.tokens.findIndex(token => token.pos === data.at);
    if (this.chosen < 0) this.chosen = this.aligned ? this.bySize()[0] : 0;
    this.paint();
    this.choose(this.chosen);
  }

  column(side, number) {
    side.box = make("div", {className: "text", tabIndex: 0, role: "group", ariaLabel: `The tokens of ${side.run}`});
    let turn = null;
    for (const [text, first, end] of side.pieces) {
      const span = make("span", {textContent: text, className: end ? "token" : "unscored"});
      if (end && side.tokens[first].turn !== turn) {
        turn = side.tokens[first].turn;
        side.box.append(make("b", {className: "role", textContent: `assistant, message ${turn}`}));
      }
      if (end) {
        span.own = side.tokens.slice(first, end);
        span.onclick = () => {
          // Each click goes on to the next of the tokens that share a character.
          const shared = first <= this.chosen && this.chosen < end - 1 && (this.aligned || !number);
          this.choose(shared ? this.chosen + 1 : this.counterpart(side, first, this.sides[0]));
        };
        for (let n = first; n < end; n++) side.spans[n] = span;
      }
      side.box.append(span);
    }
    side.box.onscroll = () => {
      for (const other of this.aligned ? this.sides : []) other.box.scrollTop = side.box.scrollTop;
    };
    side.tally = make("span", {className: "quiet"});
    return make("div", {}, make("h4", {}, this.name(number), " ", side.tally), side.box);
  }

  name(number) {
    const mark = make("i", {className: "mark"});
    mark.style.background = LINES[number];
    return make("span", {}, mark, this.sides[number].run);
  }

  controls() {
    const select = (name, choices, value, change) => {
      const element = make("select", {name, onchange: () => change(element.value)});
      element.append(...choices.map(choice => make("option", {value: choice, textContent: choice || "none"})));
      element.value = value;
      return element;
    };
    const field = (words, ...parts) => make("label", {}, `${words} `, ...parts);
    const heat = make("input", {type: "range", name: "temperature", min: 0.1, max: Math.max(2, this.cut.temperature), step: 0.05});
    const level = make("input", {type: "range", name: "threshold", min: 0});
    const outputs = [make("output"), make("output")];
    let steps = [];
    const changed = () => {
      outputs[0].value = this.cut.temperature;
      outputs[1].value = this.cut.threshold ?? "";
      this.paint();
      this.describe();
    };
    const setRule = (rule, threshold) => {
      steps = [...new Set([...THRESHOLDS[rule] ?? [], threshold])].sort((a, b) => a - b);
      Object.assign(level, {max: steps.length - 1, disabled: steps.length < 2});
      level.value = steps.indexOf(threshold);
      Object.assign(this.cut, {rule, threshold});
    };
    setRule(this.cut.rule, this.cut.threshold);
    heat.value = outputs[0].value = this.cut.temperature;
    outputs[1].value = this.cut.threshold ?? "";
    heat.disabled = !this.sides.some(side => side.tokens[0]?.logprobs.length);
    heat.oninput = () => { this.cut.temperature = +heat.value; changed(); };
    level.oninput = () => { this.cut.threshold = steps[level.value]; changed(); };
    const rules = select("rule", ["", ...Object.keys(THRESHOLDS)], this.cut.rule, rule => {
      setRule(rule, SETTINGS.usual[rule] ?? null);
      changed();
    });
    const button = (words, step) => make("button", {textContent: words, onclick: () => this.nextLargest(step)});
    return make("div", {className: "controls"},
      field("Colour", select("by", this.colourings, this.by, by => { this.by = by; this.paint(); })),
      make("span", {}, button("Next largest (n)", 1), " ", button("Back (p)", -1)),
      field("Temperature", heat, outputs[0]), field("Rule", rules), field("Threshold", level, outputs[1]));
  }

  tempered(token) {
    if (token.logprobs.length && token.temperature !== this.cut.temperature) {
      Object.assign(token, {temperature: this.cut.temperature, tempered: new Tempered(token, this.cut.temperature)});
    }
    return token.tempered;
  }

  paint() {
    const {words, edges, colours, labels} = SETTINGS.shadings[this.by];
    const swatches = labels.map((label, n) => make("span", {textContent: label, style: `background: ${colours[n]}`}));
    this.legend.replaceChildren(`${words}: `, ...swatches);
    const needsSpectra = this.cut.temperature !== 1 || this.cut.rule === "top_h";
    for (const side of this.sides) {
      for (const token of side.tokens) {
        token.cut = this.cut.rule ? isCut(token, needsSpectra && this.tempered(token), this.cut) : false;
      }
      for (const span of new Set(side.spans)) {
        const value = span.own.map(token => token[this.by]).reduce((a, b) => Math.abs(b) > Math.abs(a) ? b : a);
        span.style.background = value === null ? "" : colours[edges.filter(edge => edge <= value).length];
        span.classList.toggle("cut", span.own.some(token => token.cut));
      }
      const cut = side.tokens.filter(token => token.cut).length, isKnown = side.tokens.every(token => token.cut !== null);
      const tally = isKnown ? `${cut} of ${side.tokens.length} real tokens are cut` : "lacks the spectra for this cut";
      side.tally.textContent = this.cut.rule ? tally : "";
    }
  }

  // The token of another side that holds this one's first byte.
  counterpart(side, index, other) {
    if (this.aligned || side === other) return index;
    return Math.max(0, other.tokens.findLastIndex(token => token.byte_start <= side.tokens[index].byte_start));
  }

  bySize() {
    const size = n => Math.min(Math.abs(this.tokens[n][this.by]), Number.MAX_VALUE);
    return [...this.tokens.keys()].sort((a, b) => size(b) - size(a));
  }

  // From a token that was chosen in another way, it starts at the largest.
  nextLargest(step) {
    const order = this.bySize(), isWalking = this.reached === this.chosen || order[0] === this.chosen;
    this.choose(order[isWalking ? Math.max(0, order.indexOf(this.chosen) + step) : 0] ?? this.chosen);
    this.reached = this.chosen;
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    const places = {ArrowLeft: this.chosen - 1, ArrowRight: this.chosen + 1, Home: 0, End: this.tokens.length - 1};
    if (event.key === "n" || event.key === "p") this.nextLargest(event.key === "n" ? 1 : -1);
    else if (event.key in places && !event.target.matches("input")) this.choose(places[event.key]);
    else return;
    event.preventDefault();
  }

  choose(index) {
    if (!this.tokens[index]) return;
    this.chosen = index;
    for (const side of this.sides) {
      side.marked?.classList.remove("chosen");
      side.index = this.counterpart(this.sides[0], index, side);
      if (!(side.marked = side.spans[side.index])) continue;
      side.marked.classList.add("chosen");
      const top = side.marked.offsetTop, {box} = side;
      if (top < box.scrollTop || top > box.scrollTop + box.clientHeight - 30) box.scrollTop = top - box.clientHeight / 2;
    }
    this.describe();
  }

  guesses({token, tempered, kept, number}) {
    const prob = Math.exp(-(tempered?.goldCost ?? token.surprisal));
    const figures = [`“${token.text}”: probability ${rounded(prob)}`];
    if (token.rank !== null) figures.push(`rank ${token.rank}`, `entropy ${rounded(tempered?.entropy ?? token.entropy)}`);
    const table = make("table", {className: "guesses"}, ...token.guesses.map(([text, own], n) => {
      const share = tempered ? Math.exp(-tempered.costs[n]) : own, bar = make("i");
      Object.assign(bar.style, {width: `${100 * share}%`, background: LINES[number]});
      const row = make("tr", {}, make("td", {}, text), make("td", {className: "number"}, rounded(share)), make("td", {}, bar));
      row.classList.toggle("real", text === token.text && n + 1 >= token.rank);
      row.classList.toggle("cut", Boolean(kept) && (n + 0.5 < kept.first || n + 0.5 > kept.last));
      return row;
    }));
    const rule = kept ? `The rule keeps ${kept.size} tokens, and cuts ${rounded(100 * kept.cutMass)}% of the mass.` : "";
    return make("div", {}, make("h4", {}, this.name(number)), make("p", {}, figures.join(", ")), table, make("p", {className: "kept"}, rule));
  }

  describe() {
    const chosen = this.sides.flatMap((side, number) => {
      const token = side.tokens[side.index], tempered = token && this.tempered(token);
      const kept = tempered && this.cut.rule ? tempered.kept(this.cut.rule, this.cut.threshold) : null;
      return token ? [{token, tempered, kept, number}] : [];
    });
    if (!chosen.length) return;
    const {pos, kl, difference} = chosen[0].token, curved = chosen.filter(one => one.tempered);
    const figures = [["KL", kl], ["difference", difference]].filter(([, value]) => value !== null);
    const heading = [`Position ${pos}`, ...figures.map(([name, value]) => `${name} ${rounded(value)}`)].join(", ");
    const picture = curved.length ? curve(curved) : make("p", {className: "quiet"}, "The curve needs spectra.");
    this.details.replaceChildren(...chosen.map(one => this.guesses(one)), make("div", {}, make("h4", {}, heading), picture));
  }
}

function openPassage(root, number) {
  const data = JSON.parse(document.getElementById(`passage-${number}`).textContent);
  root.viewer = new Viewer(root, data);
  root.querySelector(".text").focus({preventScroll: true});
}

const dialog = document.querySelector("dialog");
if (!dialog) openPassage(document.querySelector(".viewer"), 0);
for (const button of document.querySelectorAll("[data-passage]")) {
  button.closest("tr").onclick = () => {
    dialog.querySelector("code").textContent = button.dataset.command;
    dialog.showModal();
    openPassage(dialog.querySelector(".viewer"), button.dataset.passage);
  };
}
dialog?.querySelector(".close").addEventListener("click", () => dialog.close());
