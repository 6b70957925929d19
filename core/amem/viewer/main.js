// Makes the page follow the address, and keeps the reader's place.

const TYPING_PAUSE_MS = 150;
const SCROLLING_PAUSE_MS = 100;

const views = new Map([["knows", knowsView]]);
if (asked) views.set("prompt", promptView);
views.set("conversations", conversationsView);
views.set("notes", notesView);
if (notes.length) views.set("plots", plotsView);

const fill = (id, children) => byId(id).replaceChildren(...element("div", {}, children).childNodes);

function showHeader() {
  const current = facts.filter(isCurrent);
  const rules = current.filter((fact) => fact.kind === "rule").length;
  document.title = `${shortened(memory.scope, 80)} · amem`;
  byId("scope").textContent = memory.scope;
  byId("counts").textContent = [
    counted(rules, "rule"),
    counted(current.length - rules, "fact"),
    counted(threads.length, "conversation"),
    counted(notes.length, "note"),
  ].join(" · ");
  if (!items.size && !threads.length) fill("notice", warning("This scope holds nothing."));
  if (notes.length < memory.total) {
    const which = asked ? "those recalled, then the newest" : "the newest";
    fill("notice", warning(`Showing ${figure(notes.length)} of ${figure(memory.total)} notes: ${which}. Raise --limit to see more.`));
  }
}

function showTabs() {
  const tabs = [...views].map(([name, view]) => {
    const found = sought.length && view.count && [" ", element("mark", {}, figure(view.count()))];
    return element("a", { href: addressOfView(name), "aria-current": name === route.view && "page" }, view.title, found);
  });
  fill("tabs", tabs);
}

function showPane(view) {
  const isEmpty = sought.length && view.count?.() === 0;
  fill("pane", [view.draw(), isEmpty && nothingMatches()]);
  byId("tooltip").hidden = true;
}

function showChosen(item) {
  document.body.classList.toggle("has-chosen", Boolean(item));
  byId("close").href = address({ item: "" });
  fill("item", item && detail(item));
  byId("detail").scrollTop = 0;
  for (const link of document.querySelectorAll("#pane [data-item]")) link.ariaCurrent = link.dataset.item === item?.id;
}

/** The address at which the pane was drawn. Choosing an item does not draw it again. */
let paneAddress = null;

function show() {
  readRoute();
  seek(route.filter);
  if (byId("filter").value !== route.filter) byId("filter").value = route.filter;
  const view = views.get(route.view);
  const item = items.get(route.item);
  if (paneAddress !== address({ item: "" })) {
    paneAddress = address({ item: "" });
    showTabs();
    showPane(view);
  }
  showChosen(item);
  view.choose?.(item);
}

/** Where the focus returns when the panel closes, however many links were followed in it. */
let lastChosenRow = null;

const paneLink = (test) => [...document.querySelectorAll("#pane a")].find(test);

/** After a link, Back, Forward or a reload: scrolls and puts the focus where the reader expects them. */
function arrive() {
  const before = route;
  const place = history.state;
  show();
  const isAnotherPage = ["view", "thread", "at", "source"].some((part) => before[part] !== route[part]);
  if (place) scrollTo(0, place.scroll);
  else if (isAnotherPage) {
    scrollTo(0, 0);
    if (route.thread) (document.querySelector(".sought") ?? document.querySelector(".entry mark"))?.scrollIntoView({ block: "center" });
  }

  if (items.has(route.item)) byId("chosen").focus({ preventScroll: true });
  else if (before.view) focusInPane(place, before).focus({ preventScroll: true });
  rememberPlace();
}

function focusInPane(place, before) {
  const remembered = place?.focused && paneLink((link) => link.getAttribute("href") === place.focused);
  if (remembered) return remembered;
  if (lastChosenRow?.isConnected) return lastChosenRow;
  const toggled = before.view === route.view && paneLink((link) => link.dataset.label === (route.label || before.label));
  return toggled || document.querySelector(".sought a") || byId("pane");
}

function onClick({ target }) {
  if (target.closest("a")) rememberPlace();
  lastChosenRow = target.closest("#pane [data-item]") ?? lastChosenRow;
}

function onKey(event) {
  const isTyping = event.target === byId("filter");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    byId("filter").select();
  } else if (event.key === "Enter" && isTyping) {
    applyFilter();
    (document.querySelector("#pane .row") ?? byId("pane")).focus();
  } else if (event.key === "Escape" && !isTyping && route.item) go({ item: "" });
}

function applyFilter() {
  if (byId("filter").value !== route.filter) amend({ filter: byId("filter").value, rows: "" });
}

function afterAPause(milliseconds, action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

history.scrollRestoration = "manual";
addEventListener("hashchange", arrive);
addEventListener("scroll", afterAPause(SCROLLING_PAUSE_MS, rememberPlace));
addEventListener("click", onClick);
addEventListener("keydown", onKey);
byId("filter").addEventListener("input", afterAPause(TYPING_PAUSE_MS, applyFilter));
showHeader();
arrive();
