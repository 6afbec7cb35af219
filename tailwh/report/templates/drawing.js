// Makes elements, numbers and the curve of probability against rank. Text only becomes textContent.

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
  if (value > 0.999 && value < 1) return String(+value.toPrecision(6));
  return value && Math.abs(value) < 1e-3 ? value.toExponential(1) : String(+value.toPrecision(3));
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
  svg.append(label([(left + width) / 2, height - 4], `rank (a ring marks the real token${chosen[0].kept ? "; dotted is cut" : ""})`));
  svg.append(label([-height / 2 + 12, 10], "probability", {transform: "rotate(-90)"}));
  for (const {tempered, token, kept, number} of chosen) {
    const points = tempered.costs.flatMap((cost, n) => [[tempered.tokensTo[n] + 1, cost], [tempered.tokensTo[n + 1], cost]]);
    const line = (some, more) => drawn("polyline", {
      points: some.map(([rank, cost]) => `${x(rank)},${y(cost)}`).join(" "), fill: "none", class: `run${number}`, ...more,
    });
    const left = points.filter(([rank]) => !kept || (rank > kept.first && rank <= kept.last + 0.5));
    svg.append(line(points, {"stroke-dasharray": "1.5 3", "stroke-width": 1.5}), line(left, {"stroke-width": 2.2}));
    svg.append(drawn("circle", {
      cx: x(token.rank), cy: y(tempered.goldCost), r: 5 + 2 * number, fill: "none", class: `run${number}`, "stroke-width": 2,
    }));
  }
  return svg;
}
