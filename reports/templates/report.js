// Brings the page to life: reads the data, draws what is in view first, and wires the mouse and the keys.

const CLICK_PIXELS = 5, LINES_BELOW = 60, BAR_HEIGHT = 40, PRINT_WIDTH = 680, PRINT_HEIGHT = 240;

// page.py gives each long list of samples as the steps between them.
function readDrawings() {
  const drawings = JSON.parse(document.getElementById("data").textContent);
  const addUp = steps => steps.forEach((step, at) => (steps[at] = step + (steps[at - 1] ?? 0)));
  for (const { plots, map } of Object.values(drawings)) {
    addUp(map.running.samples);
    for (const { x } of plots.filter(overTime).flatMap(({ series }) => series)) addUp(x);
  }
  return drawings;
}

function wireClicks(plot, pick) {
  let pressed;
  plot.addEventListener("pointerdown", event => {
    pressed = event.target.classList.contains("nsewdrag") && { x: event.clientX, y: event.clientY, box: event.target.getBoundingClientRect() };
  }, true);
  // Plotly covers the page while a button is down, so the release arrives outside the plot.
  document.addEventListener("pointerup", event => {
    const press = pressed;
    pressed = null;
    if (!press || event.button || Math.hypot(event.clientX - press.x, event.clientY - press.y) > CLICK_PIXELS) return;
    const row = pick(clickedSample(plot, press.x - press.box.left, press.y - press.box.top, press.box));
    const hidden = (row?.getBoundingClientRect().bottom ?? 0) + LINES_BELOW - innerHeight;
    if (hidden > 0) scrollBy(0, Math.min(hidden, press.box.top - BAR_HEIGHT));
  }, true);
}

// Gives the jobs that draw one check.
function setUpSection(section, { plots: figures, map }) {
  const timed = [], listed = Boolean(section.querySelector(".listing"));
  let rows = null, zooming = false;

  // Figures over time share their cursor and their zoom.
  const withPlot = plot => (timed.includes(plot) ? timed : [plot]);

  function mark(plots, x) {
    const line = { type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line: { color: "#18212f", width: 1 } };
    for (const plot of plots) {
      plot.cursor = x;
      Plotly.relayout(plot, { shapes: [...backdrop(plot.shown.figure), ...(Number.isFinite(x) ? [line] : [])] });
    }
  }

  function zoom(plot, range) {
    zooming = true;
    const moves = withPlot(plot).map(each => Plotly.relayout(each, { "xaxis.range": [...range] }));
    Promise.all(moves).finally(() => (zooming = false));
  }

  // Puts the cursor at x, and gives the row of the listing that it has outlined, if any.
  function pick(plot, x) {
    const found = listed && timed.includes(plot) && lineAt(plot.shown.figure, map, x);
    const row = found && showLine(section, rows, found);
    mark(withPlot(plot), x);
    plot.closest("figure").querySelector(".readout").textContent = found ? section.querySelector(".picked").textContent : valuesAt(plot, x);
    return row || undefined;
  }

  function draw(plot) {
    const figure = figures[plot.dataset.figure], last = figures.findLast(overTime);
    const { data, layout } = describePlot(figure, map, { stacked: figure !== last });
    Plotly.newPlot(plot, data, layout, { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" });
    plot.shown = { figure, map, check: section.dataset.check, home: [...plot.layout.xaxis.range] };
    for (const button of plot.closest("figure").querySelectorAll("button")) {
      const { format } = button.dataset;
      button.onclick = () => (format ? exportFigure(plot, format) : zoom(plot, plot.shown.home));
    }
    wirePlotKeys(plot, x => pick(plot, x), range => zoom(plot, range));
    if (!overTime(figure)) return;
    timed.push(plot);
    plot.on("plotly_relayout", change => {
      if (!zooming && Object.keys(change).some(key => key.startsWith("xaxis."))) zoom(plot, plot.layout.xaxis.range);
    });
    if (listed) wireClicks(plot, x => pick(plot, x));
  }

  function list() {
    rows = fillListing(section, map.listing);
    const leaks = [...section.querySelectorAll(".leaks tr[data-address]")];
    // A leak may come from another test than the one that is drawn, or its sample may have been thinned away.
    const undrawn = ({ sample, address }) => sample && !map.peaks.samples.some((each, at) => each === Number(sample) && map.peaks.addresses[at] === Number(address));
    const show = leak => {
      showLine(section, rows, { address: Number(leak.dataset.address), words: leak.dataset.words, blamed: true, leak });
      if (figures.some(overTime) && undrawn(leak.dataset)) section.querySelector(".picked").append(" Its peak is not in the curve that is drawn.");
    };
    const choose = leak => {
      show(leak);
      mark(timed, Number(leak.dataset.sample ?? NaN));
    };
    for (const leak of leaks) leak.addEventListener("click", () => choose(leak));
    wireRowKeys(leaks, choose);
    if (leaks.length) show(leaks[0]);
  }

  for (const [name, , colour] of phasesOf(map)) {
    const swatch = Object.assign(document.createElement("span"), { textContent: colour === DIVERGED ? `${name}, so no single instruction` : shortened(name) });
    swatch.style.borderColor = colour;
    section.querySelector(".phases")?.append(swatch);
  }
  return [...(listed ? [list] : []), ...[...section.querySelectorAll(".plot")].map(plot => () => draw(plot))];
}

function fitPlots(toPaper) {
  for (const plot of document.querySelectorAll(".plot")) {
    const onPaper = plot.classList.contains("wide") ? { width: PRINT_WIDTH, height: plot.clientHeight } : { width: PRINT_WIDTH / 2 - 10, height: PRINT_HEIGHT };
    Plotly.relayout(plot, toPaper ? onPaper : { width: null, height: null, autosize: true });
  }
}

async function start() {
  const drawings = readDrawings();
  assignColours(Object.values(drawings).flatMap(({ plots }) => plots));
  const jobs = [...document.querySelectorAll("section[data-check]")].flatMap(section =>
    setUpSection(section, drawings[section.dataset.check]).map(run => ({ section, run })));

  addEventListener("beforeprint", () => {
    while (jobs.length) jobs.shift().run();
    fitPlots(true);
  });
  addEventListener("afterprint", () => fitPlots(false));

  // One figure at a time, so that the page answers in between.
  while (jobs.length) {
    const inView = jobs.findIndex(({ section }) => section.getBoundingClientRect().bottom > 0);
    jobs.splice(Math.max(0, inView), 1)[0].run();
    if (document.querySelector(".js-plotly-plot")) performance.mark("drawn");
    await new Promise(resume => setTimeout(resume));
  }
  document.documentElement.dataset.state = "ready";
}

start();
