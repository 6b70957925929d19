// The memory, and the small pieces from which the other scripts build the page.
"use strict";

const byId = (id) => document.getElementById(id);
const memory = JSON.parse(byId("data").textContent);
const { notes, groups, recall } = memory;
const hits = recall?.hits ?? [];

const PALETTE = ["#4269d0", "#f28e2b", "#3ca951", "#e15759", "#a463f2", "#17a8b8", "#e377c2", "#9c6b4e", "#c4b018"];
const GRAY = "#a3abba";
const SIGNALS = {
  meaning: ["#312e81", "Its embedding is close to the query's"],
  words: ["#6366f1", "It shares words with the query"],
  neighbors: ["#7dd3fc", "The turns around it match"],
  sitting: ["#cbd5e1", "Something said in the same sitting matches"],
  speaker: ["#0f766e", "The query names its speaker"],
  date: ["#5eead4", "It fits a date in the query"],
  links: ["#f59e0b", "A well-matching note links to it"],
  salience: ["#d8b4fe", "It tells something new"],
  decay: ["#78716c", "It is old and was not reinforced"],
  superseded: ["#be123c", "It replaces a matching note, or was replaced"],
};

for (const [place, note] of notes.entries()) {
  const searched = [note.content, note.context, note.speaker, note.facts.id, ...note.keywords, ...note.tags];
  const evolved = note.changes.some((change) => change.cause === "evolved");
  Object.assign(note, { place, evolved, searched: folded(searched.join("\n")), predecessors: [] });
}
for (const note of notes) notes[note.successor]?.predecessors.push(note.place);
for (const [place, hit] of hits.entries()) notes[hit.note].hit = Object.assign(hit, { rank: place + 1 });
for (const [place, group] of groups.entries()) group.color = group.kind === "other" ? GRAY : PALETTE[place];

/** Strings among the children become text nodes. This is how stored text gets into the page. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter(Boolean));
  return made;
}

function folded(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
}

const shortened = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
const figure = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const dayAndTime = (iso) => iso.slice(0, 16).replace("T", " ");
const muted = (text, tag = "span") => element(tag, { class: "muted" }, text);
const dot = (color) => element("span", { class: "dot", style: `--color: ${color}` });
const signalColor = (name) => SIGNALS[name]?.[0] ?? GRAY;
const signalMeaning = (name) => SIGNALS[name]?.[1] ?? name;

function byline(note) {
  const speaker = note.speaker && [element("bdi", {}, shortened(note.speaker, 40)), " · "];
  return element("span", { class: "muted" }, speaker, dayAndTime(note.at), note.superseded && " · superseded");
}

function shareBar(name, share, percent) {
  const style = `--color: ${signalColor(name)}; width: ${percent}%`;
  return element("i", { class: share < 0 ? "bar negative" : "bar", style, title: `${name} ${share.toFixed(2)}` });
}

/** A button that chooses the note. */
function noteRow(note, marker = dot(groups[note.group].color), footer = null) {
  const text = element("span", { class: "text", dir: "auto" }, shortened(note.content, 240));
  const attributes = { class: note.superseded ? "row superseded" : "row", "data-note": note.place };
  return element("button", attributes, marker, element("span", {}, text, byline(note), footer));
}
