// Where the reader is. It is all in the address, so Back, Forward, reload and bookmarks need nothing more.

const ROWS_AT_A_TIME = 100;
const ROUTE_PARTS = ["view", "thread", "at", "source", "label", "filter", "rows", "item"];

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

/** The address of a view from its start. The filter goes along. */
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
