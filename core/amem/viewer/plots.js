// The four plots. Plotly reads some HTML in its labels, so the legend and the tooltip are the page's own.

const INK = "#1c2433";
const NUMBERED_HITS = 10;
const MARKER = Math.max(3.5, Math.min(10, 75 / Math.sqrt(notes.length)));
const CONFIG = {
  displaylogo: false,
  scrollZoom: true,
  showTips: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};

const plotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
// Spreads the notes of one moment across their lane, evenly and the same way each time.
const laneOffset = (note) => (((note.place * 0.618034) % 1) - 0.5) * 0.6;
const coordinates = {
  ...memory.points,
  timeline: [notes.map((note) => note.at.slice(0, 19)), notes.map((note) => note.group + laneOffset(note))],
};
// A note has no place on a map if it has no vector.
const plotNames = Object.keys(coordinates).filter((name) => coordinates[name][0].some((x) => x !== null));

function pointTrace(name, shown, style) {
  const [x, y] = coordinates[name].map((axis) => shown.map((note) => axis[note.place]));
  return { type: "scatter", mode: "markers", hoverinfo: "skip", x, y, ...style };
}

function lineTrace(name, pairs, style) {
  const [x, y] = coordinates[name].map((axis) => pairs.flatMap(([from, to]) => [axis[from], axis[to], null]));
  return { type: "scatter", mode: "lines", hoverinfo: "skip", x, y, ...style };
}

function connectionTraces(name, matching) {
  const shown = new Set(matching.map((note) => note.place));
  const traces = [];
  if (name === "graph") {
    const links = matching.flatMap((note) =>
      note.links.filter((other) => other > note.place && shown.has(other)).map((other) => [note.place, other]),
    );
    const line = links.length > 1500 ? { color: "#dde2eb", width: 0.5 } : { color: "#c3cad8", width: 1 };
    traces.push(lineTrace(name, links, { line }));
  }
  if (name === "graph" || name === "timeline") {
    const replaced = matching.filter((note) => shown.has(note.successor)).map((note) => [note.place, note.successor]);
    const color = signalColor("superseded");
    const size = replaced.flatMap(() => [0, MARKER, 0]);
    const marker = { symbol: "arrow", angleref: "previous", standoff: MARKER / 2, size, color, opacity: 1 };
    traces.push(lineTrace(name, replaced, { mode: "lines+markers", line: { color, width: 1.2, dash: "dot" }, marker }));
  }
  return traces;
}

function traces(name, matching) {
  const size = name === "graph" ? MARKER : Math.max(MARKER * 0.8, 3.5);
  const colored = groups.map(({ color }, group) => {
    const members = matching.filter((note) => note.group === group);
    const symbol = members.map((note) => (note.evolved ? "diamond" : "circle") + (note.superseded ? "-open" : ""));
    const customdata = members.map((note) => note.place);
    return pointTrace(name, members, { hoverinfo: "none", customdata, marker: { color, size, symbol } });
  });
  const recalled = matching.filter((note) => note.hit);
  const rings = pointTrace(name, recalled, {
    mode: name === "graph" ? "markers+text" : "markers",
    text: recalled.map(({ hit }) => (hit.rank <= NUMBERED_HITS ? String(hit.rank) : "")),
    textposition: "top center",
    textfont: { color: INK, size: 11, weight: 700 },
    marker: { symbol: "circle-open", size: size + 7, color: INK },
  });
  // The gray group comes last in the legend and must not cover the others.
  return [...connectionTraces(name, matching), ...colored.reverse(), rings];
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
  const lanes = { tickvals: [...groups.keys()], ticktext: groups.map(({ name }) => plotlyText(shortened(name, 18))) };
  const grid = { gridcolor: "#edf0f5", zeroline: false, automargin: true };
  return {
    xaxis: { type: "date", range, ...grid },
    yaxis: { range: [groups.length - 0.3, -0.7], fixedrange: true, ticklabelstandoff: 6, ...lanes, ...grid },
    margin: { l: 70, r: 12, t: 4, b: 26 },
  };
}

async function createPlot(name, onChoose) {
  const plot = byId(name);
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#626d80" };
  const layout = { ...axes(name), font, showlegend: false, hovermode: "closest", dragmode: "pan" };
  await Plotly.newPlot(plot, traces(name, notes), layout, CONFIG);
  plot.on("plotly_click", ({ points }) => onChoose(notes[points[0].customdata]));
  plot.on("plotly_hover", ({ points, event }) => showTooltip(notes[points[0].customdata], event));
  plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
  new ResizeObserver(() => {
    const { width, height } = plot.querySelector(".main-svg").getBoundingClientRect();
    const fits = Math.abs(width - plot.clientWidth) + Math.abs(height - plot.clientHeight) < 3;
    if (plot.clientWidth && !fits) Plotly.Plots.resize(plot);
  }).observe(plot);
}

function showInPlot(name, matching) {
  return Plotly.react(byId(name), traces(name, matching), byId(name).layout, CONFIG);
}

/** Shapes, because changing a trace would draw every point again. */
function markInPlot(name, note) {
  const [x, y] = coordinates[name];
  const radius = MARKER / 2 + 7;
  const line = { color: "#4338ca", width: 2 };
  const halo = { type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: x[note.place], yanchor: y[note.place] };
  const spokes = (name === "graph" ? note.links : []).map((other) => {
    const ends = { x0: x[note.place], y0: y[note.place], x1: x[other], y1: y[other] };
    return { type: "line", ...ends, line: { ...line, width: 1.5 }, opacity: 0.6 };
  });
  const size = { x0: -radius, x1: radius, y0: -radius, y1: radius };
  const shapes = [...spokes, { ...halo, ...size, line, fillcolor: "#4338ca22" }];
  return Plotly.relayout(byId(name), { shapes: x[note.place] === null ? [] : shapes });
}

function showTooltip(note, { clientX, clientY }) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(element("p", { dir: "auto" }, shortened(note.content, 200)), byline(note));
  tooltip.hidden = false;
  tooltip.style.left = `${Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${Math.min(clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
}
