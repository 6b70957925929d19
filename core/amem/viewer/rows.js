// The pieces that the views share.

const ROW_LENGTH = 280;
const KINDS = { note: "Note", fact: "Fact", rule: "Rule", outcome: "Outcome", block: "Core block" };

const dot = (color) => element("span", { class: "dot", style: `--color: ${color}` });
const badge = (text, tone = "") => element("span", { class: `badge ${tone}` }, text);
const warning = (text) => element("p", { class: "warning" }, text);
const joined = (parts) => parts.filter(Boolean).flatMap((part, position) => (position ? [" · ", part] : [part]));

function card(id, title, hint, ...children) {
  return element("section", { id, class: "card" }, element("h2", {}, title, " ", hint && muted(hint)), children);
}

function badges(item) {
  return [
    item.successor && badge("replaced"),
    item.unsupported && badge("set aside by the check against its sources", "caution"),
    item.contradicts?.length && badge("contradicted", "caution"),
  ];
}

function byline(item, ...more) {
  const speaker = item.speaker && isolated(shortened(item.speaker, 40));
  const when = item.kind === "note" ? dayAndTime(item.at) : dayOf(item.at);
  return element("span", { class: "byline" }, joined([speaker, marked(when), ...more]), badges(item));
}

/** The details that the filter found and that a row would not show otherwise. */
function matchingDetails(item) {
  if (!sought.length) return [];
  const visible = folded([item.text, item.speaker, dayAndTime(item.at)].join("\n"));
  const unseen = sought.filter((word) => !visible.includes(word));
  const details = Object.entries({ ...item.details, date: spelledDay(item.at) });
  return details
    .map(([name, value]) => [name, [value].flat().join(", ")])
    .filter(([, text]) => unseen.some((word) => folded(text).includes(word)))
    .map(([name, text]) => element("span", { class: "byline" }, `${name}: `, isolated(excerpt(text, 120))));
}

/** A link that chooses the item. */
function itemLink(item, className, ...children) {
  return element("a", { class: className, href: address({ item: item.id }), "data-item": item.id }, children);
}

function row(item, ...footer) {
  const text = storedText("span", "text", excerpt(item.text, ROW_LENGTH));
  const kind = item.kind !== "note" && KINDS[item.kind];
  return itemLink(item, isCurrent(item) ? "row" : "row replaced", text, byline(item, kind), matchingDetails(item), footer);
}

/** The first rows of a long list, and a button for more. */
function someRows(list, rowOf) {
  const length = Number(route.rows) || ROWS_AT_A_TIME;
  const rows = element("div", { class: "rows" }, list.slice(0, length).map((each) => rowOf(each)));
  if (list.length <= length) return rows;
  const more = element("button", { id: "more" }, `Show more (${figure(list.length - length)} left)`);
  more.addEventListener("click", () => {
    amend({ rows: length + ROWS_AT_A_TIME });
    [...document.querySelectorAll("#pane .rows")].at(-1).children[length].focus();
  });
  return [rows, more];
}

function nothingMatches() {
  return element("p", { class: "card empty" }, "Nothing here matches the filter. The tabs show where something does.");
}
