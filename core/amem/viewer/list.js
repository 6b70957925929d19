// The header, the legend, and the lists of recalled and of all notes.

const ROWS_AT_A_TIME = 100;

function showHeader() {
  document.title = `${shortened(memory.scope, 80)} · amem`;
  byId("scope").textContent = memory.scope;
  byId("counts").textContent = [
    counted(notes.length, "note"),
    counted(notes.reduce((sum, note) => sum + note.links.length, 0) / 2, "link"),
    `${figure(notes.filter((note) => note.evolved).length)} evolved`,
    `${figure(notes.filter((note) => note.superseded).length)} superseded`,
  ].join(" · ");
  byId("symbols").textContent = `◆ evolved\u2003○ ⇢ superseded by${hits.length ? "\u2003◉ recalled" : ""}`;
  if (!memory.hasFields) byId("fields-caption").textContent = "the same: no model or caller has added fields";
  if (memory.embedderFailure) showMissingVectors();
  if (!notes.length) showNotice("This scope has no notes.");
  else if (notes.length < memory.total) {
    const which = hits.length ? "those recalled, then the newest" : "the newest";
    showNotice(`Showing ${figure(notes.length)} of ${figure(memory.total)} notes: ${which}. Raise --limit to see more.`);
  }
}

function showMissingVectors() {
  const unplaced = memory.points.fields[0].filter((x) => x === null).length;
  const left = unplaced ? `, which leaves out ${counted(unplaced, "note")}` : "";
  showNotice(`The maps have only the stored vectors${left}: ${memory.embedderFailure}.`);
  for (const name of ["content", "fields"].filter((name) => !plotNames.includes(name))) {
    byId(name).append(muted("This map needs the store's embedder.", "p"));
  }
}

function showNotice(text) {
  byId("notice").append(element("p", {}, text));
  byId("notice").hidden = false;
}

function colorExplanation() {
  const byKeyword = groups.some((group) => group.kind === "keyword");
  if (groups.some((group) => group.kind === "tag")) {
    return byKeyword ? "Colored by tag, and by keyword where a note has no tags" : "Colored by tag";
  }
  return byKeyword ? "Colored by keyword: these notes have no tags" : "These notes have no tags and share no keyword";
}

function showLegend() {
  const buttons = groups.map((group, place) => {
    const size = notes.filter((note) => note.group === place).length;
    const name = element("bdi", { class: group.kind }, shortened(group.name, 24));
    return element("button", { "data-group": place, "aria-pressed": false }, dot(group.color), name, muted(figure(size)));
  });
  byId("legend").append(muted(colorExplanation()), ...buttons);
}

function showRecall() {
  const gains = (hit) => Object.entries(hit.why).filter(([, share]) => share > 0);
  const widest = Math.max(...hits.map((hit) => gains(hit).reduce((sum, [, share]) => sum + share, 0)));
  const rows = hits.map((hit) => {
    const note = notes[hit.note];
    const rank = element("span", { class: "rank", style: `--color: ${groups[note.group].color}` }, String(hit.rank));
    const bars = gains(hit).map(([name, share]) => shareBar(name, share, (82 * share) / widest));
    return noteRow(note, rank, element("span", { class: "shares" }, bars, hit.score.toFixed(1)));
  });
  const signals = [...new Set(hits.flatMap((hit) => gains(hit).map(([name]) => name)))].map((name) =>
    element("span", { title: signalMeaning(name) }, dot(signalColor(name)), name),
  );
  const spent = `${counted(hits.length, "note")} in ${figure(recall.tokens)} of ${counted(recall.budget, "token")}`;
  byId("recall").hidden = false;
  byId("recall").append(
    element("h2", {}, "Recalled for"),
    element("p", { id: "query", dir: "auto" }, shortened(recall.query, 500)),
    muted(hits.length ? spent : "Nothing was recalled: no note matches well enough, or none fits the budget.", "p"),
  );
  if (!hits.length) return;
  byId("recall").append(
    element("p", { class: "signals" }, signals),
    element("div", {}, rows),
    element("details", {}, element("summary", {}, "The text as the model gets it"), element("pre", {}, recall.text)),
  );
}

/** The newest `length` of the matching notes. */
function showList(matching, length) {
  const all = matching.length === notes.length;
  byId("matches").textContent = all ? "newest first" : `${figure(matching.length)} of ${figure(notes.length)} match`;
  byId("notes").replaceChildren(...matching.slice(-length).reverse().map((note) => noteRow(note)));
  byId("more").hidden = matching.length <= length;
}
