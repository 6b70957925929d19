// The memory, as the other scripts read it. An item is a note, a fact or a core block.
"use strict";

const byId = (id) => document.getElementById(id);
const memory = JSON.parse(byId("data").textContent);
const { notes, facts, blocks, documents, threads, plots, asked } = memory;

const items = new Map([...notes, ...facts, ...blocks].map((item) => [item.id, item]));
const threadsById = new Map(threads.map((thread) => [thread.id, thread]));

/** Those of the ids that are on the page. */
const itemsOf = (ids) => ids.map((id) => items.get(id)).filter(Boolean);
const isCurrent = (item) => !item.successor && !item.heldBack && !item.expired;
const isInProfile = (item) => item.pinned && item.kind !== "rule" && isCurrent(item);
const projects = [...new Set([...items.values()].map((item) => item.details.project).concat(threads.map((thread) => thread.project)))].filter(Boolean).sort();

/** What the text said before this change, if the change removed any of it. */
function textBefore({ fields }) {
  const parts = fields.text?.filter(([fate]) => fate !== "added") ?? [];
  return parts.some(([fate]) => fate === "removed") && parts.map(([, text]) => text).join("");
}

for (const item of items.values()) {
  item.predecessors = [];
  item.citedBy = [];
  item.earlier = item.changes.map(textBefore).filter(Boolean);
  item.fate = asked?.fates[item.id];
}
for (const item of items.values()) items.get(item.successor)?.predecessors.push(item.id);
for (const fact of facts) {
  for (const source of itemsOf(fact.sources)) source.citedBy.push(fact.id);
}
for (const thread of threads) {
  for (const entry of thread.entries) entry.text ??= items.get(entry.note).text;
}

const PALETTE = ["#4269d0", "#f28e2b", "#3ca951", "#e15759", "#a463f2", "#17a8b8", "#e377c2", "#9c6b4e", "#c4b018"];
const GRAY = "#a3abba";
const OTHER = { id: "other", kind: "other", name: "other", color: GRAY };
const colored = plots.colored.map(({ kind, name }, position) => {
  return { id: `${kind}:${name}`, kind, name, color: PALETTE[position] };
});

/** The colored labels that a note has, in its own order. It takes the color of the first. */
function labelsOf({ details }) {
  const kind = details.tags ? "tag" : "keyword";
  const names = details.tags ?? details.keywords ?? [];
  const found = names.map((name) => colored.find((label) => label.id === `${kind}:${name}`)).filter(Boolean);
  return found.length ? found : [OTHER];
}

for (const [position, note] of notes.entries()) {
  note.position = position;
  note.labels = labelsOf(note);
  note.evolved = note.changes.some((change) => change.cause === "evolved");
}
const labels = [...colored, OTHER].filter((label) => notes.some((note) => note.labels.includes(label)));
