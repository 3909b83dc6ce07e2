// Which point of a plot a click or a key means.

const TIP_PIXELS = 8;

const nearest = (samples, to) => samples.reduce((best, each, at) => (Math.abs(each - to) < Math.abs(samples[best] - to) ? at : best), 0);
const shownSeries = plot => plot.shown.figure.series.filter((_, at) => plot.data[at].visible !== "legendonly");
const viewOf = plot => plot.layout.xaxis.range.map(end => (plot.shown.figure.log_x ? 10 ** end : end));
const isZoomed = plot => plot.layout.xaxis.range.some((end, side) => Math.abs(end - plot.shown.home[side]) > 1e-6);

// The points that stand above both neighbours, and those that are blamed on an instruction.
function peaksOf(plot) {
  const { figure, map } = plot.shown, blamed = new Set(overTime(figure) && figure.kind !== "mean" ? map.peaks.samples : []);
  return shownSeries(plot).flatMap(({ x, y }) => y.flatMap((value, at) => {
    const height = Math.abs(value), summit = height >= Math.abs(y[at - 1] ?? 0) && height >= Math.abs(y[at + 1] ?? 0);
    return summit || blamed.has(x[at]) ? [{ x: x[at], y: value, height }] : [];
  }));
}

const highest = peaks => peaks.reduce((best, each) => (best?.height >= each.height ? best : each), undefined);
const peakNear = (plot, from, to) => highest(peaksOf(plot).filter(({ x }) => x >= from && x <= to));

// A click at a peak's tip means that peak, even beside a taller one. Elsewhere it means the tallest nearby.
// `left` and `top` are pixels from the corner of the plot's `area`.
function clickedSample(plot, left, top, area) {
  const { figure } = plot.shown, [from, to] = plot.layout.xaxis.range, [low, high] = plot.layout.yaxis.range;
  const perPixel = (to - from) / area.width, clicked = from + left * perPixel, xs = positions(figure);
  if (clicked >= figure.untested?.min) return Math.round(clicked);
  if (figure.kind === "mean") return xs[nearest(xs, clicked)];
  const infinity = ceiling(figure), drawnAt = y => (isInfinite(y) ? Math.sign(y) * infinity : y);
  const distance = ({ x, y }) => Math.hypot((x - clicked) / perPixel, ((high - drawnAt(y)) / (high - low)) * area.height - top);
  const [tip] = peaksOf(plot).filter(peak => distance(peak) <= TIP_PIXELS).sort((a, b) => distance(a) - distance(b));
  const reach = CLICK_PIXELS * perPixel;
  return (tip ?? peakNear(plot, clicked - reach, clicked + reach))?.x ?? xs[nearest(xs, clicked)];
}

// What hovering would show.
function valuesAt(plot, x) {
  const { figure } = plot.shown, number = value => (isInfinite(value) ? "∞" : value.toLocaleString("en", { maximumSignificantDigits: 5 }));
  const values = shownSeries(plot).flatMap(series => (series.x.includes(x) ? [`${series.name} ${number(series.y[series.x.indexOf(x)])}`] : []));
  return `${xTitle(figure)} ${x.toLocaleString("en")}: ${values.join(", ") || "no value"}`;
}
