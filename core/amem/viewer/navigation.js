// Where the reader is. It is all in the address, so Back, Forward, reload and bookmarks need nothing more.

const ROUTE_PARTS = ["view", "thread", "at", "source", "label", "filter", "project", "rows", "item"];

let route = {};

function readRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  route = Object.fromEntries(ROUTE_PARTS.map((part) => [part, given.get(part) ?? ""]));
  if (!views.has(route.view)) route.view = asked ? "prompt" : "knows";
}

/** The present address with these parts changed. An empty one is dropped. */
function address(changes) {
  const parts = Object.entries({ ...route, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}

/** The address of a view from its start. The filter and the project go along. */
function addressOfView(view, changes = {}) {
  return address({ view, thread: "", at: "", source: "", label: "", rows: "", item: "", ...changes });
}

/** Keeps with this step of the history what the address does not say. */
function rememberPlace() {
  const focused = document.activeElement.closest("#pane a")?.getAttribute("href");
  history.replaceState({ scroll: scrollY, focused }, "");
}

function go(changes) {
  rememberPlace();
  location.hash = address(changes);
}

/** For changes that are no step of their own, such as typing. */
function amend(changes) {
  history.replaceState(history.state, "", address(changes));
  show();
}

// The rest makes the page follow the address, and keeps the reader's place.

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
  byId("project").hidden = !projects.length || Boolean(memory.project);
  byId("project").append(...projects.map((project) => element("option", { value: project }, shortened(project, 40))));
  byId("counts").textContent = [
    memory.project && `project ${memory.project}`,
    counted(rules, "rule"),
    counted(current.length - rules, "fact"),
    counted(threads.length, "conversation"),
    counted(notes.length, "note"),
  ].filter(Boolean).join(" · ");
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
  const mark = document.querySelector("#item .content mark");
  if (mark) mark.parentElement.scrollTop = mark.offsetTop - mark.parentElement.clientHeight / 2;
  for (const link of document.querySelectorAll("#pane [data-item]")) link.ariaCurrent = link.dataset.item === item?.id;
}

/** The address at which the pane was drawn. Choosing an item does not draw it again. */
let paneAddress = null;

function show() {
  readRoute();
  seek(route.filter);
  if (byId("filter").value !== route.filter) byId("filter").value = route.filter;
  byId("project").value = route.project;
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
    if (route.thread) (document.querySelector(".sought") ?? conversationMatches()[0])?.scrollIntoView({ block: "center" });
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
    if (!applyFilter()) scrollToMatch(matchNumber + 1);
    if (!byId("conversation")) (document.querySelector("#pane .row") ?? byId("pane")).focus();
  } else if (event.key === "Escape" && !isTyping && route.item) go({ item: "" });
}

/** Returns whether the filter had changed. */
function applyFilter() {
  if (byId("filter").value === route.filter) return false;
  amend({ filter: byId("filter").value, rows: "" });
  if (byId("conversation")) scrollToMatch(0);
  else scrollTo(0, 0);
  return true;
}

/** Which of the open conversation's matches is in sight. */
let matchNumber = 0;

function scrollToMatch(number) {
  const found = conversationMatches();
  matchNumber = number;
  found[number % found.length]?.scrollIntoView({ block: "center" });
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
byId("project").addEventListener("change", ({ target }) => go({ project: target.value, rows: "" }));
showHeader();
arrive();
