// A check's listing, coloured by leakage, and the way from a sample to its line.

const PRINTED_LEAKS = 5, PRINTED_CONTEXT = 2;
const hex = address => `0x${address.toString(16).padStart(4, "0")}`;

function heatColour(share) {
  const [cool, hot] = [[255, 240, 201], [245, 138, 114]];
  return `rgb(${cool.map((low, at) => Math.round(low + (hot[at] - low) * share))})`;
}

// Fills the table, and gives each instruction's row by its address.
function fillListing(section, lines) {
  const body = section.querySelector(".listing tbody"), rows = new Map();
  const heats = lines.filter(line => line.t && !isInfinite(line.t)).map(line => line.t);
  const most = Math.max(...heats);
  let title;
  for (const line of lines) {
    if (line.title) {
      title = body.insertRow();
      title.className = "title";
      Object.assign(title.insertCell(), { colSpan: 5, textContent: line.title });
      continue;
    }
    const row = body.insertRow(), isCode = line.address !== undefined;
    const mark = line.t ? tText(line.t) : line.leaks ? "leak" : "";
    [mark, line.number, line.text, isCode ? hex(line.address) : "", line.instruction].forEach((text, at) =>
      Object.assign(row.insertCell(), { textContent: text ?? "", className: at < 2 ? "number" : "" }));
    if (!isCode) row.className = "remark";
    else rows.set(line.address, Object.assign(row, { line, titleRow: title }));
    row.classList.toggle("hot", Boolean(line.leaks));
    if (line.leaks) row.style.background = heatColour(line.t && line.t < most ? line.t / most : 1);
  }
  const scale = section.querySelector(".scale");
  if (heats.length > 1) scale.append("|t| 0", document.createElement("i"), tText(most));

  // On paper there is no scrolling, so only the worst lines and their neighbours are printed.
  for (const leak of [...section.querySelectorAll(".leaks tr[data-address]")].slice(0, PRINTED_LEAKS)) {
    const row = rows.get(Number(leak.dataset.address));
    if (!row) continue;
    const at = row.sectionRowIndex, near = [...body.rows].slice(Math.max(0, at - PRINTED_CONTEXT), at + PRINTED_CONTEXT + 1);
    for (const each of [row.titleRow, ...near]) each?.classList.add("printed");
  }
  section.querySelector(".listing thead tr").classList.add("printed");
  return rows;
}

// The instruction to show for a sample, words that lead up to it, and whether it is `blamed` for a leak there.
function lineAt(figure, map, sample) {
  const heights = figure.kind === "mean" ? [] : figure.series.flatMap(({ x, y }) => (x.includes(sample) ? [Math.abs(y[x.indexOf(sample)])] : []));
  const height = Math.max(...heights), isT = heights.length && ["t", "pairs"].includes(figure.kind);
  const untested = sample >= figure.untested?.min ? ", which too few traces reach for a test" : "";
  const at = `Sample ${sample.toLocaleString("en")}${isT ? `, |t| ${tText(height)}` : untested}`;
  const address = heights.length ? map.peaks.addresses[map.peaks.samples.indexOf(sample)] : undefined, blamed = address !== undefined;
  if (map.diverged && sample >= map.diverged.start && sample < map.diverged.stop && (!blamed || address === map.diverged.address)) {
    return { address: map.diverged.address, blamed, words: `${at}. The traces run different instructions here. Their paths part at` };
  }
  if (blamed) return { address, blamed, words: `${at}. This peak comes from` };
  const found = nearest(map.running.samples, sample), known = map.running.samples[found];
  if (known === undefined || (untested && known !== sample)) return { words: `${at}. The instruction is not known here.` };
  const which = known === sample ? "Running then:" : `Running at sample ${known.toLocaleString("en")}, the nearest kept:`;
  const over = height > Math.max(...Object.values(figure.levels));
  const caveat = over ? "This point was not traced to its cause, which may lie a few cycles earlier. " : "";
  return { address: map.running.addresses[found], words: `${at}. ${caveat}${which}` };
}

// Outlines the instruction's row in the listing, and gives that row. Only a line that is blamed gets a solid
// outline and its row among the leaks: `leak`, or else the worst that is about a sample.
function showLine(section, rows, { address, words, blamed, leak }) {
  const row = rows.get(address), note = section.querySelector(".picked");
  for (const each of section.querySelectorAll(".chosen, .running")) each.classList.remove("chosen", "running");
  note.textContent = words;
  if (address === undefined) return;
  if (!row) return note.append(` the instruction at ${hex(address)}, which is outside the part that is listed.`);
  const { instruction, place } = row.line;
  note.append(" ", Object.assign(document.createElement("code"), { textContent: instruction }), ` ${place}.`);
  row.classList.toggle("running", !blamed);
  for (const each of [row, leak ?? (blamed && section.querySelector(`.leaks tr[data-address="${address}"][data-sample]`))]) {
    if (!each) continue;
    const pane = each.closest(".pane"), below = each.offsetTop - pane.scrollTop;
    each.classList.add("chosen");
    if (each === row || below < 30 || below > pane.clientHeight - each.offsetHeight) pane.scrollTop = each.offsetTop - pane.clientHeight / 2;
  }
  return row;
}
