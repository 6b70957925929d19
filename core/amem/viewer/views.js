// The views that list things: Knows, Prompt, Conversations and Notes. First come the pieces that they share.

const ROWS_AT_A_TIME = 100;
const ROW_LENGTH = 280;
const KINDS = { note: "Note", fact: "Fact", rule: "Rule", outcome: "Outcome", block: "Core block" };

const kindOf = (item) => (isInProfile(item) ? "Profile" : KINDS[item.kind]);
const dot = (color) => element("span", { class: "dot", style: `--color: ${color}` });
const badge = (text, tone = "") => element("span", { class: `badge ${tone}` }, text);
const projectBadge = (project) => project && badge(["project ", isolated(shortened(project, 40))], "project");
const warning = (text) => element("p", { class: "warning" }, text);
const joined = (parts) => parts.filter(Boolean).flatMap((part, position) => (position ? [" · ", part] : [part]));

function card(id, title, hint, ...children) {
  return element("section", { id, class: "card" }, element("h2", {}, title, " ", hint && muted(hint)), children);
}

function badges(item) {
  return [
    item.successor && badge("replaced"),
    item.heldBack && badge("held back", "caution"),
    item.details.expires && badge(`${item.expired ? "ended" : "until"} ${dayOf(item.details.expires)}`),
    projectBadge(item.details.project),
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
  const visible = folded([item.text, item.speaker, dayAndTime(item.at), item.details.project].join("\n"));
  const unseen = sought.filter((word) => !visible.includes(word));
  const details = Object.entries({ ...item.details, date: spelledDay(item.at), "earlier text": item.earlier });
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
  const kind = item.kind !== "note" && kindOf(item);
  return itemLink(item, item.successor || item.heldBack ? "row replaced" : "row", text, byline(item, kind), matchingDetails(item), footer);
}

/** The first rows of a long list, and a button for more. */
function someRows(list, rowOf) {
  const length = Number(route.rows) || ROWS_AT_A_TIME;
  const rows = element("div", { class: "rows" }, list.slice(0, length).map((each) => rowOf(each)));
  if (list.length <= length) return rows;
  const more = element("button", { class: "more" }, `Show more (${figure(list.length - length)} left)`);
  more.addEventListener("click", () => {
    const { id } = more.closest(".card");
    amend({ rows: length + ROWS_AT_A_TIME });
    byId(id).querySelector(".rows").children[length].focus();
  });
  return [rows, more];
}

function nothingMatches() {
  return element("p", { class: "card empty" }, "Nothing here matches the filter. The tabs show where something does.");
}

// Knows: the profile, rules, core blocks, facts by topic, and documents.

const LATEST_NOTES = 5;

function sourceQuote(fact) {
  const [source] = itemsOf(fact.sources);
  if (!source || source.text === fact.text) return null;
  return storedText("span", "quote", shortened(source.text, 140));
}

function factRow(fact) {
  const sources = fact.sources.length ? counted(fact.sources.length, "source") : "no source";
  const changes = fact.changes.length && counted(fact.changes.length, "change");
  const replaces = fact.predecessors.length && `replaces ${counted(fact.predecessors.length, `earlier ${fact.kind}`)}`;
  const text = storedText("span", "text", excerpt(fact.text, ROW_LENGTH));
  return itemLink(fact, "row", text, sourceQuote(fact), byline(fact, fact.kind === "outcome" && KINDS.outcome, sources, changes, replaces), matchingDetails(fact));
}

function blockRow(block) {
  const name = element("strong", {}, marked(block.details.name));
  const changes = block.changes.length && counted(block.changes.length, "change");
  return itemLink(block, "row", name, storedText("span", "text whole", block.text), byline(block, changes));
}

/** The largest topic first, and the facts without one last. */
function topicCards(current) {
  const byTopic = Map.groupBy(current, (fact) => folded(fact.details.topic ?? ""));
  const size = ([topic, ofTopic]) => (topic ? ofTopic.length : 0);
  return [...byTopic].sort((first, second) => size(second) - size(first)).map(([, ofTopic]) => {
    const title = element("h3", {}, isolated(ofTopic[0].details.topic ?? "No topic"), " ", muted(figure(ofTopic.length)));
    return element("section", { class: "card topic" }, title, ofTopic.map(factRow));
  });
}

function documentRow({ id, key, title }) {
  const href = addressOfView("notes", { source: id, filter: "" });
  return element("a", { class: "row", href }, storedText("span", "text", title), element("span", { class: "byline" }, isolated(key)));
}

function noFactsCard() {
  const advice = "A model writes facts from the notes: give the memory an llm, or run amem enrich. Notes are recalled either way.";
  const latest = notes.slice(-LATEST_NOTES).reverse();
  return card("no-facts", "No facts yet", "", muted(advice, "p"), latest.length && [element("h3", {}, "The latest notes"), latest.map((note) => row(note))]);
}

function matchingDocuments() {
  const projectOf = (id) => notes.find((note) => note.document === id)?.details.project;
  return documents.filter(({ id, key, title }) => isInProject(projectOf(id)) && holdsAll(folded(`${key}\n${title}`)));
}

const knowsView = {
  title: "Knows",
  count: () => [...facts, ...blocks].filter(matches).length + matchingDocuments().length,
  draw() {
    const found = facts.filter(matches);
    const rules = found.filter((fact) => isCurrent(fact) && fact.kind === "rule");
    const current = found.filter((fact) => isCurrent(fact) && fact.kind !== "rule" && !isInProfile(fact));
    const profile = found.filter(isInProfile);
    const heldBack = found.filter((fact) => fact.heldBack);
    const past = found.filter((fact) => !isCurrent(fact) && !fact.heldBack);
    const foundBlocks = blocks.filter(matches);
    const foundDocuments = matchingDocuments();
    const hasFacts = facts.some((fact) => fact.kind !== "rule");
    return [
      element(
        "div",
        { class: "columns" },
        profile.length && card("profile", "Profile", "in every prompt, as room allows", profile.map(factRow)),
        rules.length && card("rules", "Rules", "in every prompt, as room allows", rules.map(factRow)),
        foundBlocks.length && card("blocks", "Core blocks", "in every prompt", foundBlocks.map(blockRow)),
      ),
      current.length && element("h2", { class: "between" }, "Facts by topic"),
      element("div", { id: "facts" }, topicCards(current)),
      !hasFacts && !sought.length && noFactsCard(),
      foundDocuments.length && card("documents", "Documents", "", foundDocuments.map(documentRow)),
      past.length && card("past", "No longer current", "replaced, or past their end", someRows(past, row)),
      heldBack.length && card("held-back", "Held back", "their sources do not bear them out, so no prompt has them", someRows(heldBack, row)),
    ];
  },
};

// Prompt: the text that the model gets, and the fate of every note and fact.

const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;

function rankAndScore({ fate }) {
  if (fate.rank === null) return "";
  return `rank ${figure(fate.rank)}, score ${fate.score.toFixed(2).replace("-", "−")}`;
}

function verdict(item) {
  const { shown, reason, excerpted } = item.fate;
  const tone = shown ? "verdict shown" : "verdict";
  const said = element("span", { class: "reason" }, capitalized(reason), excerpted && badge("excerpted", "caution"));
  return element("span", { class: tone }, said, " ", muted(rankAndScore(item)));
}

const fateRow = (item) => row(item, verdict(item));

/** By score. What has no rank, such as the profile, comes last, since it does not depend on the query. */
function byFate({ fate: first }, { fate: second }) {
  return (first.rank === null) - (second.rank === null) || second.score - first.score;
}

const explained = [...blocks, ...facts, ...notes].filter((item) => item.fate).sort(byFate);

/** A line of the prompt takes the direction of what was said, whatever the script of its speaker's name. */
function promptLine(line) {
  return element("span", { dir: directionOf(line.replace(/^[^:]{0,100}: /, "")) }, marked(line));
}

function promptCard(lists) {
  const excerpted = explained.filter((item) => item.fate.excerpted).length;
  const size = `The model gets ${counted(asked.tokens, "token")}, with the core blocks. Recall had a budget of ${figure(asked.budget)}.`;
  const text = element("pre", { id: "prompt-text" }, asked.text.split(/(?<=\n)/).map(promptLine));
  const where = memory.project ? ["Asked in the project ", isolated(memory.project), ". "] : projects.length && "Asked outside any project. ";
  return element(
    "section",
    { id: "prompt", class: "card" },
    element("h2", { id: "query", dir: directionOf(asked.query) }, shortened(asked.query, 500)),
    muted([where, asked.text ? size : "The model gets no text from memory."], "p"),
    asked.embedderFailure && warning(`The embedder was down, so this was recalled by words alone: ${asked.embedderFailure}.`),
    asked.byWordsAlone && !asked.embedderFailure && muted("The query's meaning was not used, only its words.", "p"),
    !explained.some(({ fate }) => fate.shown && fate.rank !== null) && warning("Nothing was recalled for this query: nothing matches well enough, or nothing fits the budget."),
    excerpted && warning(`${counted(excerpted, "note")} ${excerpted === 1 ? "is" : "are"} excerpted: the model gets only some passages.`),
    element("p", { id: "jumps" }, lists.map(jumpTo)),
    asked.text && element("details", {}, element("summary", {}, "The text as the model gets it"), text),
  );
}

/** A button that scrolls to a card, with the card's heading on it. */
function jumpTo(list) {
  const button = element("button", {}, list.querySelector("h2").textContent);
  button.addEventListener("click", () => {
    list.scrollIntoView();
    list.querySelector(".row").focus({ preventScroll: true });
  });
  return button;
}

function reasonCounts(leftOut) {
  const byReason = Map.groupBy(leftOut, (item) => item.fate.reason);
  const lines = [...byReason].map(([reason, ofReason]) => element("li", {}, `${figure(ofReason.length)} ${reason}`));
  return element("ul", { class: "muted" }, lines);
}

const promptView = {
  title: "Prompt",
  count: () => explained.filter(matches).length,
  draw() {
    const found = explained.filter(matches);
    const shown = found.filter((item) => item.fate.shown);
    const leftOut = found.filter((item) => !item.fate.shown);
    const lists = [
      shown.length && card("shown", "Shown", figure(shown.length), shown.map(fateRow)),
      leftOut.length && card("left-out", "Left out", figure(leftOut.length), reasonCounts(leftOut), someRows(leftOut, fateRow)),
    ].filter(Boolean);
    return [promptCard(lists), lists];
  },
};

// Conversations: their list, and one of them in its order.

const LONGEST_UNFOLDED = 1200;
const STATES = { cleared: "set aside by a reset", replaced: "replaced by a later system message", discarded: "discarded for a later version" };
const PLACEHOLDERS = { forgotten: "A message was forgotten.", withheld: "A message was refused, and is not kept." };

function threadMatches(thread) {
  if (!isInProject(thread.project)) return false;
  if (!sought.length) return true;
  const ofEntry = (entry) => [entry.text, entry.speaker, entry.calls, searchedTime(entry.at)];
  thread.searched ??= folded([thread.name, thread.project, thread.summary, ...thread.entries.flatMap(ofEntry)].join("\n"));
  return holdsAll(thread.searched);
}

function threadByline({ entries, project }) {
  const days = new Set([dayOf(entries[0].at), dayOf(entries.at(-1).at)]);
  const calls = entries.flatMap((entry) => entry.calls ?? []).length;
  const parts = [marked([...days].join(" to ")), counted(entries.length, "message"), calls && counted(calls, "tool call")];
  return element("span", { class: "byline" }, joined(parts), projectBadge(project));
}

function threadRow(thread) {
  const texts = thread.entries.flatMap((entry) => [entry.text, ...(entry.calls ?? [])]);
  const opening = thread.entries.find((entry) => entry.text && entry.role !== "system")?.text ?? "";
  const preview = texts.find(holdsAny) ?? (thread.summary || opening);
  return element(
    "a",
    { class: "row", href: addressOfView("conversations", { thread: thread.id }) },
    element("strong", {}, isolated(shortened(thread.name, 120))),
    storedText("span", "text", excerpt(preview, ROW_LENGTH)),
    threadByline(thread),
  );
}

function entryText({ text, role }) {
  const className = role === "tool" ? "said code" : "said";
  if (text.length <= LONGEST_UNFOLDED || holdsAny(text)) return storedText("p", className, text);
  const rest = element("summary", {}, `All ${figure(text.length)} characters`);
  return [storedText("p", `${className} start`, shortened(text, LONGEST_UNFOLDED / 2)), element("details", {}, rest, storedText("p", className, text))];
}

function entryAuthor({ role, speaker }) {
  if (role === "tool") return ["Result of ", isolated(speaker ?? "a tool")];
  return isolated(speaker ?? capitalized(role || "note"));
}

function entryElement(entry) {
  if (PLACEHOLDERS[entry.state]) return element("li", { class: "entry forgotten" }, muted(PLACEHOLDERS[entry.state]));
  const note = items.get(entry.note);
  const citing = note?.citedBy.length && counted(note.citedBy.length, "fact");
  const link = note && itemLink(note, "open", joined(["note", citing, note.fate && (note.fate.shown ? "shown" : "left out"), note.fate?.excerpted && "excerpted"]));
  const state = STATES[entry.state];
  const heading = [element("strong", {}, entryAuthor(entry)), muted(marked(entry.at.slice(11, 16))), state && badge(state), note?.successor && badge("replaced"), link];
  const classes = ["entry", note?.id === route.at && "sought", (note?.successor || entry.state === "discarded") && "replaced"];
  return element(
    "li",
    { class: classes.filter(Boolean).join(" "), "data-role": entry.role ?? "" },
    element("p", { class: "heading" }, heading),
    entry.text && entryText(entry),
    entry.attachments?.map((kind) => badge(kind)),
    entry.calls?.map((call) => element("p", { class: "said code call" }, muted("calls "), marked(excerpt(call, LONGEST_UNFOLDED)))),
  );
}

function summaryElement({ summary, extract }) {
  return element(
    "li",
    { id: "summary" },
    element("strong", {}, "The messages above have left the window."),
    summary && [muted("The summary that stands for them", "p"), storedText("p", "said", summary)],
    extract && [muted("The extract of those that no summary covers yet", "p"), storedText("p", "said", extract)],
  );
}

function conversation(thread) {
  const lastOutOfWindow = thread.entries.findLast(({ state }) => state === "evicted" || state === "summarized");
  const list = element("ol", { id: "conversation" });
  if (!lastOutOfWindow && (thread.summary || thread.extract)) list.append(summaryElement(thread));
  let day = null;
  for (const entry of thread.entries) {
    if (dayOf(entry.at) !== day) list.append(element("li", { class: "day" }, marked(spelledDay(entry.at))));
    day = dayOf(entry.at);
    list.append(entryElement(entry));
    if (entry === lastOutOfWindow) list.append(summaryElement(thread));
  }
  return element(
    "section",
    { class: "card" },
    element("p", {}, element("a", { href: addressOfView("conversations") }, "← All conversations")),
    element("h2", {}, isolated(thread.name), threadByline(thread)),
    thread.notShown && warning(`${counted(thread.notShown, "message")} of this conversation did not fit --limit.`),
    list,
  );
}

/** In the open conversation, the first mark of each message that has all the filter's words, or else any of them. */
function conversationMatches() {
  const found = [...document.querySelectorAll("#conversation > li:has(mark)")];
  const whole = found.filter((entry) => holdsAll(folded(entry.textContent)));
  return (whole.length ? whole : found).map((entry) => [...entry.querySelectorAll("mark")].find((mark) => mark.checkVisibility()));
}

const conversationsView = {
  title: "Conversations",
  count: () => threads.filter(threadMatches).length,
  draw() {
    const thread = threadsById.get(route.thread);
    if (thread) return conversation(thread);
    const found = threads.filter(threadMatches);
    if (found.length) return card("threads", "Conversations", "the latest first", someRows(found, threadRow));
    return !sought.length && element("p", { class: "card empty" }, "No note on this page belongs to a conversation.");
  },
};

// Notes: all of them, and the legend that this view shares with the plots.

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
