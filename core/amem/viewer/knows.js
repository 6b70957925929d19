// What the assistant knows: rules, core blocks, facts by topic, and documents.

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

const matchingDocuments = () => documents.filter(({ key, title }) => holdsAll(folded(`${key}\n${title}`)));

const knowsView = {
  title: "Knows",
  count: () => [...facts, ...blocks].filter(matches).length + matchingDocuments().length,
  draw() {
    const found = facts.filter(matches);
    const rules = found.filter((fact) => isCurrent(fact) && fact.kind === "rule");
    const current = found.filter((fact) => isCurrent(fact) && fact.kind !== "rule");
    const past = found.filter((fact) => !isCurrent(fact));
    const foundBlocks = blocks.filter(matches);
    const foundDocuments = matchingDocuments();
    const hasFacts = facts.some((fact) => fact.kind !== "rule");
    return [
      element(
        "div",
        { class: "columns" },
        rules.length && card("rules", "Rules", "offered on every turn", rules.map(factRow)),
        foundBlocks.length && card("blocks", "Core blocks", "in every prompt", foundBlocks.map(blockRow)),
      ),
      current.length && element("h2", { class: "between" }, "Facts by topic"),
      element("div", { id: "facts" }, topicCards(current)),
      !hasFacts && !sought.length && noFactsCard(),
      foundDocuments.length && card("documents", "Documents", "", foundDocuments.map(documentRow)),
      past.length && card("past", "No longer current", "replaced, or set aside", someRows(past, row)),
    ];
  },
};
