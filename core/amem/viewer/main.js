// What is chosen and filtered, and the events that change it.

const TYPING_PAUSE_MS = 150;
const state = { chosen: null, group: null, matching: notes, listed: ROWS_AT_A_TIME };
const drawn = Object.fromEntries(plotNames.map((name) => [name, { chosen: null, matching: notes }]));
let drawing = true;

const breathe = () => new Promise((resolve) => setTimeout(resolve));

/** Brings the plots up to date one at a time, so that typing and clicking go on while thousands of points are drawn. */
async function drawPlots() {
  if (drawing) return;
  drawing = true;
  byId("figures").ariaBusy = true;
  const isStale = (name) => drawn[name].chosen !== state.chosen || drawn[name].matching !== state.matching;
  while (plotNames.some(isStale)) {
    await breathe();
    const name = plotNames.find(isStale);
    if (!name) break;
    const [before, { chosen, matching }] = [drawn[name], state];
    drawn[name] = { chosen, matching };
    if (before.matching !== matching) await showInPlot(name, matching);
    if (before.chosen !== chosen) await markInPlot(name, chosen);
  }
  drawing = false;
  byId("figures").ariaBusy = false;
}

function markRows() {
  for (const row of document.querySelectorAll("nav .row")) row.ariaCurrent = notes[row.dataset.note] === state.chosen;
}

function choose(note) {
  state.chosen = note;
  showDetail(note);
  markRows();
  drawPlots();
}

function list(length) {
  state.listed = length;
  showList(state.matching, length);
  markRows();
}

function filter() {
  const words = folded(byId("filter").value).split(/\s+/);
  const inGroup = (note) => state.group === null || note.group === state.group;
  state.matching = notes.filter((note) => inGroup(note) && words.every((word) => note.searched.includes(word)));
  const isFiltered = state.matching.length < notes.length;
  for (const row of byId("recall").querySelectorAll(".row")) {
    row.hidden = isFiltered && !state.matching.includes(notes[row.dataset.note]);
  }
  list(ROWS_AT_A_TIME);
  drawPlots();
}

function toggleGroup(group) {
  state.group = state.group === group ? null : group;
  for (const button of byId("legend").querySelectorAll("button")) {
    button.ariaPressed = Number(button.dataset.group) === state.group;
  }
  filter();
}

function onClick({ target }) {
  const button = target.closest("button");
  if (!button) return;
  if (button.dataset.note) choose(notes[button.dataset.note]);
  else if (button.dataset.group) toggleGroup(Number(button.dataset.group));
  else if (button.id === "more") list(state.listed + ROWS_AT_A_TIME);
  else if (button.closest("figcaption")) {
    button.textContent = button.closest("figure").classList.toggle("enlarged") ? "Show all" : "Enlarge";
  }
}

async function start() {
  showHeader();
  if (!notes.length) {
    document.querySelector("main").hidden = byId("filter").hidden = true;
    return;
  }
  byId("figures").ariaBusy = true;
  showLegend();
  if (recall) showRecall();
  list(ROWS_AT_A_TIME);
  if (hits.length) choose(notes[hits[0].note]);
  else byId("detail").append(muted("Choose a note, in a plot or in the list, to see its links and history.", "p"));
  let pause;
  byId("filter").addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(filter, TYPING_PAUSE_MS);
  });
  document.addEventListener("click", onClick);
  for (const name of plotNames) {
    await breathe();
    await createPlot(name, choose);
  }
  drawing = false;
  drawPlots();
}

start();
