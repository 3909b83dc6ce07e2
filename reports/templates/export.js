// Saves a figure as it is shown, with its zoom and without its hidden curves.

const PIXELS_PER_INCH = 100, PNG_SCALE = 6;
// A PNG's pHYs chunk for 600 dpi: length, name, 23,622 pixels a metre on each axis, the unit, and the CRC.
const RESOLUTION_CHUNK = Uint8Array.of(0, 0, 0, 9, 112, 72, 89, 115, 0, 0, 92, 70, 0, 0, 92, 70, 1, 20, 148, 67, 65);
const PNG_HEADER_BYTES = 33;

function save(name, type, ...parts) {
  const href = URL.createObjectURL(new Blob(parts, { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

const isSimulated = plot => Boolean(plot.closest("[data-simulated]"));

// The target, the check, the title, any zoom, and whether the traces are simulated.
function fileName(plot) {
  const { figure, check } = plot.shown, zoom = isZoomed(plot) ? viewOf(plot).map(Math.round).join("-to-") : "";
  const subject = plot.closest("main").dataset.subject?.slice(0, 60);
  const words = [subject, check, figure.title.toLowerCase().replace("'", ""), zoom, isSimulated(plot) && "simulated"];
  return words.filter(Boolean).join("-").replace(/[^\p{L}\p{N}_]+/gu, "-");
}

// A spreadsheet must not take a name for a formula.
function asCsv(plot) {
  const { figure } = plot.shown, [from, to] = viewOf(plot);
  const cell = text => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replace(/"/g, '""')}"`;
  const number = value => (isInfinite(value) ? (value < 0 ? "-inf" : "inf") : value);
  const rows = shownSeries(plot).flatMap(({ name, x, y }) =>
    x.flatMap((each, i) => (each >= from && each <= to ? [`${cell(name)},${each},${number(y[i])}`] : [])));
  return [["series", xTitle(figure), figure.y_label].map(cell).join(), ...rows, ""].join("\n");
}

// A figure for a paper: 7 inches wide over time and otherwise 3.5, with type of about 8 points.
function forPaper(plot) {
  const { figure, map } = plot.shown, drawing = describePlot(figure, map, { alone: true });
  for (const axis of ["xaxis", "yaxis"]) drawing.layout[axis].range = [...plot.layout[axis].range];
  drawing.data.forEach((trace, at) => (trace.visible = plot.data[at].visible !== "legendonly"));
  drawing.layout.font.size = 11;
  const corner = { xref: "paper", yref: "paper", x: 1, y: 0, xanchor: "right", yanchor: "top", yshift: -20, showarrow: false };
  if (isSimulated(plot)) drawing.layout.annotations = [{ ...corner, text: "simulated", font: { size: 10, color: "#566173" } }];
  return [drawing, overTime(figure) ? { width: 700, height: 240 + 6 * phasesOf(map).length } : { width: 350, height: 260 }];
}

async function exportFigure(plot, format) {
  const name = `${fileName(plot)}.${format}`;
  if (format === "csv") return save(name, "text/csv", asCsv(plot));
  const [drawing, size] = forPaper(plot);
  const image = await Plotly.toImage(drawing, { format, ...size, scale: format === "png" ? PNG_SCALE : 1, imageDataOnly: true });
  if (format === "svg") {
    const svg = new DOMParser().parseFromString(image, "image/svg+xml");
    for (const [side, pixels] of Object.entries(size)) svg.documentElement.setAttribute(side, `${pixels / PIXELS_PER_INCH}in`);
    return save(name, "image/svg+xml", new XMLSerializer().serializeToString(svg));
  }
  const bytes = Uint8Array.from(atob(image), letter => letter.charCodeAt(0));
  save(name, "image/png", bytes.subarray(0, PNG_HEADER_BYTES), RESOLUTION_CHUNK, bytes.subarray(PNG_HEADER_BYTES));
}
