// The panel for the chosen item.

const CAUSES = { analyzed: "Analyzed by the model", evolved: "Evolved by the model" };
const AUTHORS = {
  caller: "Given by the application.",
  model: "Written by the model.",
  recognizer: "Recognized in the user's own words.",
};
const PART_TAGS = { kept: "span", added: "ins", removed: "del" };

const section = (id, title, ...children) => element("section", { id }, element("h3", {}, title), children);
const chip = (text, tag = "span") => element(tag, { class: "chip", dir: "auto" }, marked(text));

/** `fields` are pairs of a name and the elements of its value. */
function fieldList(fields) {
  return element("dl", {}, fields.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function detailsSection({ details, at }) {
  const valueOf = (value) => (Array.isArray(value) ? value.map((text) => chip(text)) : storedText("p", "", value));
  const fields = Object.entries({ ...details, time: at }).map(([name, value]) => [name, valueOf(value)]);
  return element("section", { id: "fields-of-item" }, fieldList(fields));
}

function textSection(item) {
  const href = addressOfView("conversations", { thread: item.thread, at: item.id });
  const inConversation = element("a", { id: "in-conversation", href }, "Read it in its conversation");
  return element(
    "section",
    {},
    element("h2", { id: "chosen", tabindex: -1 }, kindOf(item)),
    storedText("p", "content", item.text),
    element("p", {}, byline(item)),
    item.author && muted(AUTHORS[item.author], "p"),
    threadsById.has(item.thread) && inConversation,
  );
}

/** The signals come in the order of `Explanation.why`, which has the deciding one first. */
function whySection(item) {
  const shares = Object.entries(item.fate.why);
  const widest = Math.max(...shares.map(([, share]) => Math.abs(share)));
  const rows = shares.map(([signal, share]) => {
    const bar = element("i", { class: share < 0 ? "bar negative" : "bar", style: `width: ${(100 * Math.abs(share)) / widest}%` });
    const figures = element("p", { class: "share" }, element("span", {}, signal), bar, element("span", {}, signed(share)));
    return element("div", { class: "signal" }, figures, muted(asked.signals[signal], "p"));
  });
  const title = item.fate.shown ? "Why it was shown" : "Why it was left out";
  const query = muted(["For “", element("bdi", {}, shortened(asked.query, 120)), "”"], "p");
  return section("why", title, query, element("p", {}, verdict(item)), rows);
}

function changeEntry({ number, dropped, cause, at, fields }) {
  const differences = Object.entries(fields).map(([name, parts]) => {
    if (name === "keywords" || name === "tags") return [name, parts.map(([fate, text]) => chip(text, PART_TAGS[fate]))];
    return [name, element("p", { dir: directionOf(parts.map(([, text]) => text).join("")) }, parts.map(([fate, text]) => element(PART_TAGS[fate], {}, marked(text))))];
  });
  return element(
    "div",
    { class: "change" },
    element("p", {}, CAUSES[cause] ?? capitalized(cause), " ", muted(`revision ${number} · ${dayOf(at)}`)),
    dropped && muted(`Includes ${counted(dropped, "earlier revision")} no longer kept.`, "p"),
    fieldList(differences),
  );
}

function related(id, title, ids = []) {
  if (!ids.length) return null;
  const found = itemsOf(ids);
  const absent = ids.length - found.length;
  return section(id, title, found.map((item) => row(item)), absent && muted(`${figure(absent)} not on this page: beyond --limit${memory.project ? ", or in another project" : ""}.`, "p"));
}

/** The page cannot change the store, so it gives the commands that do. */
function editingSection(fact) {
  const commands = [
    [fact.heldBack ? "Accept it, in your own words" : "Reword it", "edit", '--text "…"'],
    fact.kind !== "rule" && (fact.pinned ? ["Take it out of the profile", "edit", "--unpin"] : ["Put it in the profile", "edit", "--pin"]),
    fact.details.expires ? ["Remove its end", "edit", "--expires never"] : ["Give it an end", "edit", "--expires YYYY-MM-DD"],
    ["See what forgetting it would remove", "forget", "--dry-run"],
  ];
  const lines = commands.filter(Boolean).map(([purpose, command, option]) => {
    const unbroken = [`amem ${command} ${fact.id}`, memory.scopeArgument, option].map((part) => [element("span", {}, part), " "]);
    return [muted(purpose, "p"), element("code", {}, unbroken)];
  });
  return section("editing", "To change it", lines, muted("Name the store with --memory or AMEM_MEMORY.", "p"));
}

function detail(item) {
  const changes = item.changes.map(changeEntry).reverse();
  return [
    textSection(item),
    item.fate && whySection(item),
    related("sources", "Sources", item.sources),
    related("successor", "Replaced by", [item.successor].filter(Boolean)),
    related("predecessors", "Replaces", item.predecessors),
    related("contradicts", "Disagrees with", item.contradicts),
    related("cited-by", "Facts that came from it", item.citedBy),
    item.author && !item.successor && editingSection(item),
    detailsSection(item),
    section("history", "History", changes.length ? changes : muted("Unchanged since it was added.", "p")),
    related("links", "Links", item.links),
  ];
}
