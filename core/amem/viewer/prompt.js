// With a query: the text that the model gets, and the fate of every note and fact.

const SIGNALS = new Map([
  ["meaning", "How close its meaning is to the query's. For a note amid tool work, this counts less."],
  ["words", "The words and codes that it shares with the query. Rare ones count more."],
  ["neighbors", "The turns around it have words of the query that it lacks."],
  ["sitting", "How well its conversation matches as a whole. One with tool work loses by how far it trails the best of its kind."],
  [
    "speaker",
    "Who said it. It gains if the query names that speaker or someone whom it mentions, or if “I” is that speaker. " +
      "It loses if the query asks what the other side said, or if the query says “I” or “my” and this is the " +
      "assistant's reply in a conversation with no tool work.",
  ],
  ["date", "It was said near a date in the query, or mentions that date."],
  ["links", "Something that matches well links to it."],
  ["salience", "Whatever the query: it brings new words, tells of the speaker or opens a conversation. Merely asking counts against it."],
  ["superseded", "A note that was replaced loses, and its replacement rises above it."],
  ["decay", "It is old, and was not reinforced."],
  ["sources", "What the best of its source notes earns. With no ranked source, what the best notes typically earn."],
]);

const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;

function rankAndScore({ kind, fate }) {
  if (fate.rank === null) return "";
  return `rank ${figure(fate.rank)} of the ${kind === "note" ? "notes" : "facts"}, score ${fate.score.toFixed(2).replace("-", "−")}`;
}

function verdict(item) {
  const { shown, reason, excerpted } = item.fate;
  const tone = shown ? "verdict shown" : "verdict";
  const said = element("span", { class: "reason" }, capitalized(reason), excerpted && badge("excerpted", "caution"));
  return element("span", { class: tone }, said, " ", muted(rankAndScore(item)));
}

const fateRow = (item) => row(item, verdict(item));

/** Rules first, then by score. What could not be ranked comes last. */
function byFate(first, second) {
  const isRule = (item) => item.kind === "rule";
  const isRanked = (item) => item.fate.rank !== null;
  return isRule(second) - isRule(first) || isRanked(second) - isRanked(first) || second.fate.score - first.fate.score;
}

const explained = [...facts, ...notes].filter((item) => item.fate).sort(byFate);

function promptCard() {
  const excerpted = explained.filter((item) => item.fate.excerpted).length;
  const spent = `Recall took ${figure(asked.recalledTokens)} of ${counted(asked.budget, "token")}.`;
  const whole = `With the core blocks and the wrapper, the text has ${figure(asked.tokens)}.`;
  const text = element("pre", { id: "prompt-text" }, marked(asked.text));
  return element(
    "section",
    { id: "prompt", class: "card" },
    element("h2", { id: "query", dir: "auto" }, shortened(asked.query, 500)),
    muted(asked.text ? `${spent} ${whole}` : "The model gets no text from memory.", "p"),
    asked.embedderFailure && warning(`The embedder was down, so this was recalled by words alone: ${asked.embedderFailure}.`),
    asked.byWordsAlone && !asked.embedderFailure && muted("The query's meaning was not used, only its words.", "p"),
    !asked.recalledTokens && warning("Nothing was recalled: nothing matches well enough, or nothing fits the budget."),
    excerpted && warning(`${counted(excerpted, "note")} ${excerpted === 1 ? "is" : "are"} excerpted: the model gets only some passages.`),
    // While filtering, the rows that match should be in sight.
    asked.text && element("details", { open: !sought.length }, element("summary", {}, "The text as the model gets it"), text),
  );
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
    return [
      promptCard(),
      shown.length && card("shown", "Shown", figure(shown.length), shown.map(fateRow)),
      leftOut.length && card("left-out", "Left out", "the nearest misses first", reasonCounts(leftOut), someRows(leftOut, fateRow)),
    ];
  },
};
