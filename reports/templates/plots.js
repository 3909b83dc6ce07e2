// Draws a check's figures. It knows the kinds of figure, and no check.

const INFINITE = 1e308;
const COLOURS = ["#1f5fa8", "#e8820c", "#2a8f6a", "#8e55b5", "#7a5c3e", "#c2478f", "#1a9bb0"];
// For curves that stand for no group: a statistic at each order, or a curve by itself.
const OWN_COLOURS = ["#34425a", "#2a8f6a", "#8e55b5"];
const PHASE_COLOURS = ["#6f9fd8", "#f0b35e", "#77bf9a", "#b79ad6", "#d9cb5f", "#6cc3cf", "#b99a80", "#e79cc2", "#a4c46a", "#8f96d9",
  "#3f78b5", "#c98a2b", "#3f9670", "#8a68b3", "#a3952b", "#3a96a3"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star"];
const DIVERGED = "#9aa3b0";
const FONT = "Helvetica Neue, Arial, Liberation Sans, sans-serif";

// Plotly reads tags and entities in every label.
const label = text => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const shortened = text => (text.length > 44 ? `${text.slice(0, 43)}…` : text);
const wrapped = (text, letters) => (text.length <= letters + 10 ? label(text) : text.replace(new RegExp(`(.{1,${letters}})( |$)`, "g"), "$1\n").trim().split("\n").map(label).join("<br>"));
const isInfinite = value => Math.abs(value) >= INFINITE;
const tText = t => (isInfinite(t) ? "∞" : Math.abs(t).toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 }));
const overTime = figure => figure.x_label === "sample";
const xTitle = figure => figure.x_title || figure.x_label;
const hasLegend = figure => figure.legend || figure.series.length > 1;
const showsGroups = figure => hasLegend(figure) && figure.kind !== "t";

// A group keeps its colour and its symbol from plot to plot. It takes the first that none of its neighbours has.
const groupStyles = new Map();

function assignColours(figures) {
  const together = figures.filter(showsGroups).map(({ series }) => series.map(({ name }) => name));
  for (const name of new Set(together.flat())) {
    const taken = together.filter(names => names.includes(name)).flat().map(other => groupStyles.get(other));
    let style = 0;
    while (taken.includes(style)) style++;
    groupStyles.set(name, style);
  }
}

// The height at which infinite values are drawn: clear of every finite one.
function ceiling(figure) {
  let top = Math.max(0, ...Object.values(figure.levels).map(level => 2 * Math.abs(level)));
  for (const { y } of figure.series) for (const value of y) if (!isInfinite(value)) top = Math.max(top, Math.abs(value));
  return 1.25 * top || 1;
}

function curves(figure) {
  const top = ceiling(figure), traces = [], infinite = { x: [], y: [] };
  figure.series.forEach((series, at) => {
    const [palette, style] = showsGroups(figure) ? [COLOURS, groupStyles.get(series.name)] : [OWN_COLOURS, at];
    const color = palette[style % palette.length], dense = series.x.length > 2000;
    const y = series.y.map((value, i) => {
      if (!isInfinite(value)) return value;
      infinite.x.push(series.x[i]);
      infinite.y.push(Math.sign(value) * top);
      return Math.sign(value) * top;
    });
    const common = {
      x: series.x, y, name: label(shortened(series.name)), showlegend: hasLegend(figure),
      hovertemplate: figure.series.length > 1 ? "%{x:,}: %{y:,.4~r}" : "%{x:,}: %{y:,.4~r}<extra></extra>",
    };
    if (series.y.some(isInfinite)) {
      common.text = series.y.map(value => (isInfinite(value) ? (value < 0 ? "−∞" : "∞") : String(value)));
      common.hovertemplate = common.hovertemplate.replace("%{y:,.4~r}", "%{text}");
    }
    const opacity = figure.series.length > 1 ? 0.75 : 1;
    if (figure.style === "bars") traces.push({ ...common, type: "bar", marker: { color }, opacity });
    else {
      const apart = figure.style === "points" && !figure.log_x;
      const mode = apart ? "markers" : series.x.length < 30 ? "lines+markers" : "lines";
      // Curves that coincide can still be told by their marks.
      const marker = figure.log_x && hasLegend(figure)
        ? { color, size: 9, symbol: `${SYMBOLS[style % SYMBOLS.length]}-open` }
        : { color, size: series.x.length > 200 ? 3 : 6 };
      traces.push({ ...common, mode, opacity: dense ? opacity : 1, line: { color, width: dense ? 0.8 : 1.5 }, marker });
    }
  });
  if (infinite.x.length) {
    // One mark stands for those that would lie under it.
    const reach = (infinite.x.reduce((a, b) => Math.max(a, b)) - infinite.x.reduce((a, b) => Math.min(a, b))) / 400;
    const marks = new Map(infinite.x.map((x, i) => [`${Math.round(x / (reach || 1))} ${infinite.y[i]}`, i]));
    const [x, y] = [infinite.x, infinite.y].map(values => [...marks.values()].map(i => values[i]));
    traces.push({
      x, y, mode: "markers", name: "infinite", hoverinfo: "skip", showlegend: true, cliponaxis: true,
      marker: { color: "#b42318", size: 7, symbol: y.map(value => (value > 0 ? "triangle-up" : "triangle-down")) },
    });
  }
  return traces;
}

// A phase keeps its colour from check to check.
const phaseColours = new Map();

// Each phase's name, spans and colour.
function phasesOf(map) {
  const spans = new Map();
  for (const [name, start, stop] of map.phases) {
    if (!phaseColours.has(name)) phaseColours.set(name, PHASE_COLOURS[phaseColours.size % PHASE_COLOURS.length]);
    if (!spans.has(name)) spans.set(name, []);
    spans.get(name).push([start, stop]);
  }
  const phases = [...spans].map(([name, own]) => [name, own, phaseColours.get(name)]);
  return map.diverged ? [...phases, ["paths differ", [[map.diverged.start, map.diverged.stop]], DIVERGED]] : phases;
}

// For hovering: the phase of each of these samples, which ascend.
function phaseNames(map, samples) {
  const names = new Map([...phaseColours.keys()].map(name => [name, label(shortened(name))]));
  let at = 0;
  return samples.map(sample => {
    while (at < map.phases.length && map.phases[at][2] <= sample) at++;
    if (map.diverged && sample >= map.diverged.start && sample < map.diverged.stop) return "paths differ";
    return map.phases[at]?.[1] <= sample ? names.get(map.phases[at][0]) : "";
  });
}

// Each phase is one filled outline behind the curves, and one in a strip above them.
function phaseBands(phases, withLegend) {
  return phases.flatMap(([name, own, colour], at) => {
    const outline = {
      x: own.flatMap(([start, stop]) => [start, start, stop, stop].map(x => x - 0.5)), y: own.flatMap(() => [0, 1, 1, 0]),
      mode: "none", fill: "toself", hoverinfo: "skip", name: label(shortened(name)), legendgroup: `phase ${at}`, line: { simplify: false },
    };
    return [
      { ...outline, yaxis: "y2", fillcolor: `${colour}26`, showlegend: false },
      { ...outline, yaxis: "y3", fillcolor: colour, showlegend: withLegend, legendrank: 2000 },
    ];
  });
}

function levelLines(figure) {
  return Object.entries(figure.levels).flatMap(([name, level], at) =>
    (figure.mirrored ? [level, -level] : [level]).map((y, side) => ({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, name: label(name), showlegend: !side, legendrank: 1500,
      line: at ? { color: "#566173", width: 1, dash: "dot" } : { color: "#d92d20", width: 1.2 }, opacity: 1,
    })));
}

// The levels, and a veil over the samples that were not tested.
function backdrop(figure) {
  if (!figure.untested) return levelLines(figure);
  const veil = {
    type: "rect", yref: "paper", y0: 0, y1: 1, x0: figure.untested.min - 0.5, x1: figure.untested.max + 0.5, name: "not tested",
    fillcolor: "#f7dfa0", opacity: figure.kind === "mean" ? 0.35 : 0.6, line: { color: "#8a5a00", width: 1, dash: "dot" }, showlegend: true, legendrank: 1600,
  };
  return [...levelLines(figure), veil];
}

const positions = figure => [...new Set(figure.series.flatMap(({ x }) => x))].sort((a, b) => a - b);

function extent(figure) {
  const ends = figure.series.flatMap(({ x }) => (x.length ? [x[0], x.at(-1)] : []));
  if (figure.untested) ends.push(figure.untested.min, figure.untested.max);
  return ends.length ? [Math.min(...ends) - 0.5, Math.max(...ends) + 0.5] : undefined;
}

// Plotly widens a bar until it meets the next, which would hide the gap between two cycle counts.
function narrowBars(figure, traces, xaxis) {
  const xs = positions(figure);
  if (!xs.length) return;
  const span = xs.at(-1) - xs[0], pad = Math.max(4, span / 12);
  if (xs.length >= 8) xaxis.range = [xs[0] - span / 12, xs.at(-1) + span / 12];
  if (!xs.every(Number.isInteger)) return;
  const step = xs.slice(1).reduce((least, x, i) => Math.min(least, x - xs[i]), Infinity);
  for (const trace of traces) trace.width = 0.85 * Math.min(step, Math.max(1, span / 25));
  if (xs.length < 8) Object.assign(xaxis, { range: [xs[0] - pad, xs.at(-1) + pad] }, xs.length < 3 && { tickvals: xs });
  xaxis.tickformat = ",d";
}

// Levels get room around them, and the height that stands for infinity is labelled as such.
function fitHeights(figure, traces, yaxis) {
  const levels = Object.values(figure.levels).flatMap(level => (figure.mirrored ? [level, -level] : [level]));
  const infinite = figure.series.some(({ y }) => y.some(isInfinite));
  if (!levels.length && !infinite) return;
  const heights = [...traces.flatMap(({ y }) => y), ...levels.map(level => 1.1 * level), ...(overTime(figure) ? [] : [0])];
  const [low, high] = [Math.min, Math.max].map(pick => heights.reduce((a, b) => pick(a, b))), pad = (high - low) / 20;
  yaxis.range = [low && low - pad, high + pad];
  if (!infinite) return;
  const top = ceiling(figure), power = 10 ** Math.floor(Math.log10(top / 3));
  const step = power * [1, 2, 5, 10].find(digit => digit * power >= top / 3.5);
  const ticks = [-3, -2, -1, 0, 1, 2, 3].map(count => count * step).filter(tick => Math.abs(tick) <= 0.85 * top);
  Object.assign(yaxis, { tickmode: "array", tickvals: [-top, ...ticks, top], ticktext: ["−∞", ...ticks.map(tick => tick.toLocaleString("en").replace("-", "−")), "∞"] });
}

// On the page, one key to the phases and one axis title serve a stack of figures. An exported figure stands `alone`.
function describePlot(figure, map, { alone = false, stacked = false }) {
  const axis = (title, letters = 60) => ({
    title: { text: wrapped(title, letters), standoff: 6, font: { size: 12 } }, showline: true, linecolor: "#98a3b3", ticks: "outside", ticklen: 3,
    tickcolor: "#98a3b3", gridcolor: "#18212f12", zeroline: false, exponentformat: "none", separatethousands: true, automargin: true, tickangle: 0,
  });
  const data = curves(figure);
  const layout = {
    font: { family: FONT, size: 12, color: "#18212f" }, margin: { l: 62, r: 14, t: 8, b: 40 }, barmode: "overlay", bargap: 0.05,
    paper_bgcolor: "#fff", plot_bgcolor: "#0000", hovermode: "closest", shapes: backdrop(figure), showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", font: { size: 11 }, tracegroupgap: 0, traceorder: "normal", itemdoubleclick: false, ...(figure.series.length < 2 && { itemclick: false }) },
    xaxis: { ...axis(xTitle(figure)), type: figure.log_x ? "log" : "linear", showgrid: !overTime(figure) && figure.style !== "bars" },
    yaxis: { ...axis(figure.y_label, 32), type: "linear", fixedrange: true, rangemode: overTime(figure) ? "normal" : "tozero" },
  };
  if (figure.style === "bars") narrowBars(figure, data, layout.xaxis);
  if (figure.log_x) {
    const xs = positions(figure).filter(x => x > 0), room = Math.log(xs.at(-1) / xs[0]) / 5;
    layout.xaxis.tickvals = xs.reduceRight((kept, x) => (kept.length && Math.log(kept[0] / x) < room ? kept : [x, ...kept]), []);
    layout.xaxis.tickformat = ",~r";
  }
  fitHeights(figure, data, layout.yaxis);
  if (figure.kind === "success") Object.assign(layout.yaxis, { range: [-0.04, 1.04], tickformat: ".0%" });
  if (overTime(figure)) {
    Object.assign(layout.xaxis, { range: extent(figure), nticks: 9 });
    if (stacked) Object.assign(layout, { xaxis: { ...layout.xaxis, title: {} }, margin: { ...layout.margin, b: 22 } });
    const phases = phasesOf(map);
    if (phases.length) {
      for (const curve of data.filter(each => each.hovertemplate)) {
        Object.assign(curve, { customdata: phaseNames(map, curve.x), hovertemplate: `%{customdata}<br>${curve.hovertemplate}` });
      }
      const hidden = { range: [0, 1], visible: false, fixedrange: true };
      Object.assign(layout, { yaxis2: { ...hidden, domain: [0, 0.95] }, yaxis3: { ...hidden, domain: [0.95, 1] } });
      layout.yaxis = { overlaying: "y2", tickmode: "auto", ...layout.yaxis };
      data.push(...phaseBands(phases, alone));
    }
  }
  return { data, layout };
}
