// The list of all notes, and the legend that it shares with the plots.

function matchingNotes() {
  const hasLabel = (note) => !route.label || note.labels.some((label) => label.id === route.label);
  const isFromSource = (note) => !route.source || note.document === route.source;
  return notes.filter((note) => hasLabel(note) && isFromSource(note) && matches(note));
}

function colorExplanation() {
  const byKeyword = labels.some((label) => label.kind === "keyword");
  if (labels.some((label) => label.kind === "tag")) {
    return byKeyword ? "By tag, and by keyword where a note has no tags" : "By tag";
  }
  return byKeyword ? "By keyword: these notes have no tags" : "These notes have no tags and share no keyword";
}

/** A note counts under each of its labels, though it can take only one color. */
function legend() {
  const links = labels.map((label) => {
    const size = notes.filter((note) => note.labels.includes(label)).length;
    const isChosen = route.label === label.id;
    const href = address({ label: isChosen ? "" : label.id, rows: "", item: "" });
    const name = element("bdi", { class: label.kind }, shortened(label.name, 24));
    const attributes = { href, "aria-current": isChosen, "data-label": label.id };
    return element("a", attributes, dot(label.color), name, " ", muted(figure(size)));
  });
  return element("div", { id: "legend" }, muted(colorExplanation()), links);
}

function noteRow(note) {
  const made = row(note, note.fate && verdict(note));
  made.classList.add("colored");
  made.style.setProperty("--color", note.labels[0].color);
  return made;
}

const notesView = {
  title: "Notes",
  count: () => notes.filter(matches).length,
  draw() {
    const found = matchingNotes();
    const source = documents.find(({ id }) => id === route.source);
    if (source) return card("notes", isolated(source.title), "its passages, in order", someRows(found, noteRow));
    const hint = found.length === notes.length ? "newest first" : `${figure(found.length)} of ${figure(notes.length)} match`;
    return [notes.length && legend(), card("notes", "Notes", hint, someRows(found.reverse(), noteRow))];
  },
};
