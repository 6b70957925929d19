// The four plots. Plotly reads some HTML in its labels, so the legend and the tooltip are the page's own.

const INK = "#1c2433";
const REPLACED_COLOR = "#be123c";
const NUMBERED_RANKS = 10;
const MARKER = Math.max(3.5, Math.min(10, 75 / Math.sqrt(notes.length)));
// The wheel and a finger scroll the page. Zooming is left to the buttons.
const DRAG_MODE = matchMedia("(pointer: coarse)").matches ? false : "pan";
const CONFIG = {
  displaylogo: false,
  displayModeBar: true,
  scrollZoom: false,
  showTips: false,
  doubleClick: "reset",
  modeBarButtons: [["zoomIn2d", "zoomOut2d", "pan2d", "resetScale2d"]],
};

const plotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lanes = labels.filter((label) => notes.some((note) => note.labels[0] === label));
// Spreads the notes of one moment across their lane, evenly and the same way each time.
const laneOffset = (note) => (((note.position * 0.618034) % 1) - 0.5) * 0.6;
const coordinates = {
  ...plots.points,
  timeline: [notes.map((note) => note.at.slice(0, 19)), notes.map((note) => lanes.indexOf(note.labels[0]) + laneOffset(note))],
};
const pointsIn = (name) => coordinates[name][0].filter((x) => x !== null).length;
const plotNames = Object.keys(coordinates).filter(pointsIn);
const positionsOf = (ids) => itemsOf(ids).map((note) => note.position);

function pointTrace(name, shown, style) {
  const [x, y] = coordinates[name].map((axis) => shown.map((note) => axis[note.position]));
  return { type: "scatter", mode: "markers", hoverinfo: "skip", x, y, ...style };
}

function lineTrace(name, pairs, style) {
  const [x, y] = coordinates[name].map((axis) => pairs.flatMap(([from, to]) => [axis[from], axis[to], null]));
  return { type: "scatter", mode: "lines", hoverinfo: "skip", x, y, ...style };
}

function connectionTraces(name, matching) {
  const shown = new Set(matching.map((note) => note.position));
  const pairsOf = (relatedTo) => {
    const pairs = matching.flatMap((note) => positionsOf(relatedTo(note)).map((other) => [note.position, other]));
    return pairs.filter(([, other]) => shown.has(other));
  };
  const traces = [];
  if (name === "graph") {
    const links = pairsOf((note) => note.links).filter(([from, to]) => from < to);
    const line = links.length > 1500 ? { color: "#dde2eb", width: 0.5 } : { color: "#c3cad8", width: 1 };
    traces.push(lineTrace(name, links, { line }));
  }
  if (name === "graph" || name === "timeline") {
    const replaced = pairsOf((note) => [note.successor]);
    const color = REPLACED_COLOR;
    const size = replaced.flatMap(() => [0, MARKER, 0]);
    const marker = { symbol: "arrow", angleref: "previous", standoff: MARKER / 2, size, color, opacity: 1 };
    traces.push(lineTrace(name, replaced, { mode: "lines+markers", line: { color, width: 1.2, dash: "dot" }, marker }));
  }
  return traces;
}

function traces(name, all) {
  const matching = all.filter((note) => coordinates[name][0][note.position] !== null);
  const size = name === "graph" ? MARKER : Math.max(MARKER * 0.8, 3.5);
  const byColor = lanes.map((label) => {
    const members = matching.filter((note) => note.labels[0] === label);
    const symbol = members.map((note) => (note.evolved ? "diamond" : "circle") + (note.successor ? "-open" : ""));
    const customdata = members.map((note) => note.position);
    return pointTrace(name, members, { hoverinfo: "none", customdata, marker: { color: label.color, size, symbol } });
  });
  const recalled = matching.filter((note) => note.fate?.shown);
  const rings = pointTrace(name, recalled, {
    mode: name === "graph" ? "markers+text" : "markers",
    text: recalled.map(({ fate }) => (fate.rank && fate.rank <= NUMBERED_RANKS ? String(fate.rank) : "")),
    textposition: "top center",
    textfont: { color: INK, size: 11, weight: 700 },
    marker: { symbol: "circle-open", size: size + 7, color: INK },
  });
  // The gray group comes last in the legend and must not cover the others.
  return [...connectionTraces(name, matching), ...byColor.reverse(), rings];
}

function paddedRange(values, share, least) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const padding = (high - low) * share || least;
  return [low - padding, high + padding];
}

// The ranges are fixed so that a filter leaves each note where it was.
function axes(name) {
  if (name !== "timeline") {
    const [xaxis, yaxis] = coordinates[name].map((axis) => ({ visible: false, range: paddedRange(axis, 0.09, 1) }));
    return { xaxis, yaxis, margin: { l: 4, r: 4, t: 4, b: 4 } };
  }
  const moments = coordinates.timeline[0].map((moment) => Date.parse(`${moment}Z`));
  const range = paddedRange(moments, 0.03, 3600e3).map((moment) => new Date(moment).toISOString().slice(0, -1));
  const ticks = { tickvals: [...lanes.keys()], ticktext: lanes.map(({ name }) => plotlyText(shortened(name, 18))) };
  const grid = { gridcolor: "#edf0f5", zeroline: false, automargin: true };
  return {
    xaxis: { type: "date", range, ...grid },
    yaxis: { range: [lanes.length - 0.3, -0.7], fixedrange: true, ticklabelstandoff: 6, ...ticks, ...grid },
    margin: { l: 70, r: 12, t: 28, b: 26 },
  };
}

async function createPlot(name, matching) {
  const plot = plotElements[name];
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#626d80" };
  const layout = { ...axes(name), font, showlegend: false, hovermode: "closest", dragmode: DRAG_MODE };
  await Plotly.newPlot(plot, traces(name, matching), layout, CONFIG);
  plot.on("plotly_click", ({ points }) => go({ item: notes[points[0].customdata].id }));
  plot.on("plotly_hover", ({ points, event }) => showTooltip(notes[points[0].customdata], event));
  plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
  new ResizeObserver(() => {
    const { width, height } = plot.querySelector(".main-svg").getBoundingClientRect();
    const fits = Math.abs(width - plot.clientWidth) + Math.abs(height - plot.clientHeight) < 3;
    if (plot.clientWidth && !fits) Plotly.Plots.resize(plot);
  }).observe(plot);
}

function showInPlot(name, matching) {
  return Plotly.react(plotElements[name], traces(name, matching), plotElements[name].layout, CONFIG);
}

/** Shapes, because changing a trace would draw every point again. */
function markInPlot(name, note) {
  const [x, y] = coordinates[name];
  if (!note || x[note.position] === null) return Plotly.relayout(plotElements[name], { shapes: [] });
  const radius = MARKER / 2 + 7;
  const line = { color: "#4338ca", width: 2 };
  const halo = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: x[note.position], yanchor: y[note.position] };
  const spokes = positionsOf(note.links).map((other) => {
    const ends = { x0: x[note.position], y0: y[note.position], x1: x[other], y1: y[other] };
    return { type: "line", ...ends, line: { ...line, width: 1.5 }, opacity: 0.6 };
  });
  const size = { x0: -radius, x1: radius, y0: -radius, y1: radius };
  const shapes = [{ ...halo, ...size, line, fillcolor: "#4338ca22" }];
  if (name === "graph") shapes.unshift(...spokes);
  return Plotly.relayout(plotElements[name], { shapes });
}

function showTooltip(note, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(storedText("p", "", shortened(note.text, 200)), byline(note));
  tooltip.hidden = false;
  tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${Math.min(clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
}

// The view that holds the plots. Nothing is drawn, and Plotly is not even parsed, until it is opened.

const plotElements = Object.fromEntries(Object.keys(coordinates).map((id) => [id, element("div", { id, class: "plot" })]));
/** What each plot shows now, and what all should show. */
const drawn = {};
const wanted = { matching: notes, chosen: null };

function mapCaption(name, about) {
  const points = pointsIn(name);
  return points && points < notes.length ? `${about}; a sample of ${figure(points)} notes` : about;
}

function figureOf(name, title, caption, className) {
  if (!plotNames.includes(name)) plotElements[name].append(muted("This map needs the store's embedder.", "p"));
  const heading = element("figcaption", {}, element("h2", {}, title), muted(caption));
  return element("figure", { class: `card ${className}` }, heading, plotElements[name]);
}

const figures = element(
  "div",
  { id: "figures" },
  figureOf("graph", "Note graph", `◆ evolved\u2003○ ⇢ replaced by${asked ? "\u2003◉ shown" : ""}`, "wide"),
  figureOf("content", "Map", mapCaption("content", "content alone"), ""),
  figureOf("fields", "Map", mapCaption("fields", plots.hasFields ? "with keywords, tags and context" : "the same: no note has added fields"), ""),
  figureOf("timeline", "Timeline", "when each note was said", "wide"),
);

const breathe = () => new Promise((resolve) => setTimeout(resolve));
const isStale = (name) => drawn[name]?.matching !== wanted.matching || drawn[name].chosen !== wanted.chosen;

/** One at a time, so that typing and clicking go on while thousands of points are drawn. */
async function drawPlots() {
  if (figures.ariaBusy === "true") return;
  figures.ariaBusy = true;
  await breathe();
  if (!window.Plotly) document.body.append(element("script", {}, byId("plotly").textContent));
  while (figures.isConnected && plotNames.some(isStale)) {
    const name = plotNames.find(isStale);
    const before = drawn[name];
    const { matching, chosen } = wanted;
    drawn[name] = { matching, chosen };
    if (!before) await createPlot(name, matching);
    else if (before.matching !== matching) await showInPlot(name, matching);
    if ((before?.chosen ?? null) !== chosen) await markInPlot(name, chosen);
    await breathe();
  }
  figures.ariaBusy = false;
}

const plotsView = {
  title: ["Graph", element("span", { class: "if-wide" }, " and maps")],
  draw() {
    wanted.matching = matchingNotes();
    const failure = plots.embedderFailure;
    return [failure && warning(`The maps have only the stored vectors: ${failure}.`), legend(), figures];
  },
  choose(item) {
    wanted.chosen = item?.kind === "note" ? item : null;
    drawPlots();
  },
};
