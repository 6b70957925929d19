// The panel for the chosen note.

const CAUSES = { analyzed: "Analyzed by the model", evolved: "Evolved", corrected: "Corrected" };
const FATES = { kept: "span", added: "ins", removed: "del" };

const section = (id, title, ...children) => element("section", { id }, element("h3", {}, title), ...children);
const rowsOf = (places) => places.map((place) => noteRow(notes[place]));
const label = (text, tag = "span") => element(tag, { class: "label", dir: "auto" }, text);

function fieldList(fields) {
  const filled = Object.entries(fields).filter(([, value]) => value.length !== 0);
  const entry = ([name, value]) => [element("dt", {}, name), element("dd", {}, Array.isArray(value) ? value : `${value}`)];
  return element("dl", {}, filled.flatMap(entry));
}

function summarySection(note) {
  const labels = (texts) => texts.map((text) => label(text));
  return element(
    "section",
    {},
    byline(note),
    element("p", { class: "content", dir: "auto" }, note.content),
    fieldList({ context: note.context, keywords: labels(note.keywords), tags: labels(note.tags) }),
  );
}

function whySection({ rank, score, why }) {
  const shares = Object.entries(why).sort(([, a], [, b]) => b - a);
  const widest = Math.max(...shares.map(([, share]) => Math.abs(share)));
  const rows = shares.map(([name, share]) =>
    element(
      "div",
      { class: "share", title: signalMeaning(name) },
      element("span", {}, name),
      shareBar(name, share, (100 * Math.abs(share)) / widest),
      element("span", {}, `${share < 0 ? "−" : "+"}${Math.abs(share).toFixed(2)}`),
    ),
  );
  return section("why", ["Why it was recalled ", muted(`rank ${rank}, score ${score.toFixed(2)}`)], rows);
}

function changeEntry({ number, dropped, cause, at, fields }) {
  const differences = Object.entries(fields).map(([name, parts]) => {
    const isList = name === "keywords" || name === "tags";
    return [name, parts.map(([fate, text]) => (isList ? label(text, FATES[fate]) : element(FATES[fate], {}, text)))];
  });
  return element(
    "div",
    { class: "change" },
    element("p", {}, `${CAUSES[cause] ?? cause} `, muted(`revision ${number} · ${at.slice(0, 10)}`)),
    dropped && muted(`Includes ${counted(dropped, "earlier revision")} no longer kept.`, "p"),
    fieldList(Object.fromEntries(differences)),
  );
}

function showDetail(note) {
  const successor = note.successor === null ? muted("A note that is not on this page.", "p") : rowsOf([note.successor]);
  const changes = note.changes.map(changeEntry).reverse();
  const sections = [
    summarySection(note),
    note.superseded && section("successor", "Superseded by", successor),
    note.predecessors.length && section("predecessors", "Supersedes", rowsOf(note.predecessors)),
    note.hit && whySection(note.hit),
    section("history", "History", changes.length ? changes : muted("Unchanged since it was added.", "p")),
    section(
      "links",
      ["Links ", muted(figure(note.links.length + note.linksNotShown))],
      rowsOf(note.links),
      note.linksNotShown && muted(`${counted(note.linksNotShown, "linked note")} not on this page.`, "p"),
    ),
    element("section", {}, fieldList({ said: note.at, ...note.facts })),
  ];
  byId("detail").replaceChildren(...sections.filter(Boolean));
  byId("detail").scrollTop = 0;
}
