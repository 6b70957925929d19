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
