// How stored text gets into the page, and how the filter finds and marks it.

/** Strings among the children become text nodes. Empty children and false attributes are left out. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) made.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) made.append(child);
  }
  return made;
}

const muted = (text, tag = "span") => element(tag, { class: "muted" }, text);
const figure = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text);

// Times are shown by the clock of the place where they were said.
const dayOf = (iso) => iso.slice(0, 10);
const dayAndTime = (iso) => `${dayOf(iso)} ${iso.slice(11, 16)}`;
const SPELLED_DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "full", timeZone: "UTC" });
const spelledDay = (iso) => SPELLED_DAY.format(new Date(dayOf(iso)));

// Unicode does not take these apart into a letter and a mark.
const PLAIN_LETTERS = { ł: "l", ø: "o", đ: "d", ð: "d", ħ: "h", ı: "i", ß: "ss", æ: "ae", œ: "oe", þ: "th", ς: "σ", "’": "'" };
const UNPLAIN_LETTER = new RegExp(`[${Object.keys(PLAIN_LETTERS).join("")}]`, "g");
// Latin, Greek and Cyrillic accents, and the vowel signs that Hebrew and Arabic are mostly written without.
const OPTIONAL_MARK = /[\u0300-\u036f\u05b0-\u05bc\u064b-\u0652]/g;
// What groups a number's digits, so that 38000 finds 38,000, 38.000 and 38 000.
const DIGIT_SEPARATOR = /(?<=\p{Nd})(?:[,.'’_٬](?=\p{Nd})|\p{Zs}(?=\p{Nd}{3}(?!\p{Nd})))/gu;
const SEPARATOR_OR_LETTER = new RegExp(`(${DIGIT_SEPARATOR.source})|.\\p{M}*`, "gsu");

function folded(text) {
  const bare = text.replace(DIGIT_SEPARATOR, "").normalize("NFKD").toLowerCase().replace(OPTIONAL_MARK, "");
  return bare.replace(UNPLAIN_LETTER, (letter) => PLAIN_LETTERS[letter]);
}

/** The folded words of the filter. */
let sought = [];

function seek(filter) {
  sought = filter.split(/\s+/).map(folded).filter(Boolean);
}

const holdsAll = (foldedText) => sought.every((word) => foldedText.includes(word));
const holdsAny = (text) => sought.some((word) => folded(text).includes(word));
const searchedTime = (iso) => `${dayAndTime(iso)} ${spelledDay(iso)}`;

/** A conversation in the chosen project can recall that project, and what belongs to none. */
const isInProject = (project) => !route.project || !project || project === route.project;

function matches(item) {
  if (!isInProject(item.details.project)) return false;
  if (!sought.length) return true;
  item.searched ??= folded([item.text, ...item.earlier, item.speaker, searchedTime(item.at), ...Object.values(item.details)].join("\n"));
  return holdsAll(item.searched);
}

/** Where the filter's words stand in the text, as [start, end] in order. Folding changes lengths, hence `origins`. */
function matchesIn(text) {
  if (!holdsAny(text)) return [];
  let plain = "";
  const origins = [];
  for (const { 0: letter, 1: separator, index } of text.matchAll(SEPARATOR_OR_LETTER)) {
    if (!separator) plain += folded(letter);
    while (origins.length < plain.length) origins.push([index, index + letter.length]);
  }
  const spans = [];
  for (const word of sought) {
    for (let at = plain.indexOf(word); at !== -1; at = plain.indexOf(word, at + word.length)) {
      spans.push([origins[at][0], origins[at + word.length - 1][1]]);
    }
  }
  return spans.sort((first, second) => first[0] - second[0]);
}

/** The text as children of an element, with the filter's words marked. */
function marked(text) {
  const parts = [];
  let done = 0;
  for (const [start, end] of matchesIn(text)) {
    if (end <= done) continue;
    parts.push(text.slice(done, start), element("mark", {}, text.slice(Math.max(start, done), end)));
    done = end;
  }
  return [...parts, text.slice(done)];
}

/** About `length` characters of the text, which hold the filter's first match. */
function excerpt(text, length) {
  const [start, end] = matchesIn(text)[0] ?? [0, 0];
  if (end <= length) return shortened(text, length);
  return `…${shortened(text.slice(Math.max(start - length / 4, 0)), length)}`;
}

const RIGHT_TO_LEFT_LETTER = /(?=\p{L})[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/gu;

/** The direction of most of the letters. A browser goes by the first, which may be a name's. */
function directionOf(text) {
  const start = text.slice(0, 1000);
  const count = (pattern) => start.match(pattern)?.length ?? 0;
  return 2 * count(RIGHT_TO_LEFT_LETTER) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

/** Stored text in an element of its own, which takes the direction of its script. */
const storedText = (tag, className, text) => element(tag, { class: className, dir: directionOf(text) }, marked(text));
const isolated = (text) => element("bdi", {}, marked(text));
