// The list of conversations, and one conversation in its order.

const LONGEST_UNFOLDED = 1200;
const STATES = { cleared: "set aside by a reset", replaced: "replaced by a later system message" };

function threadMatches(thread) {
  if (!sought.length) return true;
  const ofEntry = (entry) => [entry.text, entry.speaker, entry.calls, searchedTime(entry.at)];
  thread.searched ??= folded([thread.name, thread.summary, ...thread.entries.flatMap(ofEntry)].join("\n"));
  return holdsAll(thread.searched);
}

function threadByline({ entries }) {
  const days = new Set([dayOf(entries[0].at), dayOf(entries.at(-1).at)]);
  const calls = entries.flatMap((entry) => entry.calls ?? []).length;
  const parts = [marked([...days].join(" to ")), counted(entries.length, "message"), calls && counted(calls, "tool call")];
  return element("span", { class: "byline" }, joined(parts));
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
  if (entry.state === "forgotten") return element("li", { class: "entry forgotten" }, muted("A message was forgotten."));
  const note = items.get(entry.note);
  const citing = note?.citedBy.length && counted(note.citedBy.length, "fact");
  const link = note && itemLink(note, "open", joined(["note", citing, note.fate && (note.fate.shown ? "shown" : "left out")]));
  const state = STATES[entry.state];
  const heading = [element("strong", {}, entryAuthor(entry)), muted(marked(entry.at.slice(11, 16))), state && badge(state), link];
  return element(
    "li",
    { class: note?.id === route.at ? "entry sought" : "entry", "data-role": entry.role ?? "" },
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
