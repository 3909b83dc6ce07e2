// The keyboard: a cursor, the zoom and the legend of a plot, and the rows of a table of leaks.

const FEWEST_IN_VIEW = 8;

// Calls the action that has the key's name. Any other key, such as Tab, is left to the browser.
function onKeys(element, actions) {
  element.addEventListener("keydown", event => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// The table is one stop for Tab, and the arrows move within it.
function wireRowKeys(rows, pick) {
  rows.forEach((row, at) => {
    const goTo = other => () => {
      if (!other) return;
      other.focus();
      pick(other);
    };
    row.tabIndex = at ? -1 : 0;
    row.addEventListener("focus", () => rows.forEach(each => (each.tabIndex = each === row ? 0 : -1)));
    onKeys(row, {
      Enter: goTo(row), " ": goTo(row), ArrowDown: goTo(rows[at + 1]), ArrowUp: goTo(rows[at - 1]), Home: goTo(rows[0]), End: goTo(rows.at(-1)),
    });
  });
}

// `moveTo(x)` puts the cursor on a point, and `zoom(range)` sets the range of the x axis.
function wirePlotKeys(plot, moveTo, zoom) {
  const { figure, home } = plot.shown, xs = positions(figure);
  // The range of a logarithmic axis is given in powers of ten.
  const onAxis = x => (figure.log_x ? Math.log10(x) : x);
  const inView = x => onAxis(x) >= plot.layout.xaxis.range[0] && onAxis(x) <= plot.layout.xaxis.range[1];
  const cursor = () => (inView(plot.cursor) ? plot.cursor : undefined);

  function centre(x, factor) {
    const [from, to] = plot.layout.xaxis.range, width = Math.min(factor * (to - from), home[1] - home[0]);
    const middle = x === undefined ? (from + to) / 2 : onAxis(x);
    const start = Math.min(Math.max(middle - width / 2, home[0]), home[1] - width);
    zoom([start, start + width]);
  }

  function go(x) {
    if (x === undefined) return;
    if (!inView(x)) centre(x, 1);
    moveTo(x);
  }

  const step = direction => event => {
    const shown = xs.filter(inView), stride = event.shiftKey ? Math.ceil(shown.length / 10) : 1;
    if (cursor() === undefined) return go(shown.at(direction > 0 ? 0 : -1));
    go(xs[Math.min(Math.max(nearest(xs, plot.cursor) + direction * stride, 0), xs.length - 1)]);
  };

  // Through the peaks in view by their height, from the highest.
  const rank = direction => () => {
    const peaks = peaksOf(plot).filter(({ x }) => inView(x)).sort((a, b) => b.height - a.height).map(({ x }) => x);
    const ranked = [...new Set(peaks)], at = ranked.indexOf(cursor());
    go(ranked[at < 0 ? 0 : at + direction]);
  };

  const closer = () => xs.filter(inView).length > FEWEST_IN_VIEW && centre(cursor(), 0.5);
  const toggles = figure.series.slice(0, 9).map((_, at) =>
    [at + 1, () => Plotly.restyle(plot, { visible: plot.data[at].visible === "legendonly" || "legendonly" }, [at])]);
  onKeys(plot, {
    ArrowRight: step(1), ArrowLeft: step(-1), n: rank(1), p: rank(-1), Enter: () => go(peakNear(plot, ...viewOf(plot))?.x),
    "+": closer, "=": closer, "-": () => centre(cursor(), 2), 0: () => zoom(home),
    ...(figure.series.length > 1 && Object.fromEntries(toggles)),
  });
}
