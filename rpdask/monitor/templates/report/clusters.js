// The table, its search and the chosen cluster. Users' text is only ever put in text nodes.
const PAGE = 12;
const MOST_CHANGED = 20;
const $ = (selector) => document.querySelector(selector);
const keys = { number: (i) => i, size: (i) => clusters.sizes[i], spread: (i) => clusters.spreads[i], gap: (i) => clusters.gaps[i] };
const order = [...clusters.sizes.keys()];
const total = clusters.sizes.reduce((sum, size) => sum + size, 0);
// Called when the choice changes, and when the list does.
const onChoice = [];
const onList = [];
let listed = order;
let words = [];
let first = 0;
let chosen = null;

const detailOf = (i) => clusters.details[i] ?? {};
const changes = Object.entries(clusters.changes ?? {}).map(([name, numbers]) => [name, new Set(numbers)]);
const changesOf = (i) => changes.filter(([, numbers]) => numbers.has(i)).map(([name]) => name);

function figure(value) {
  if (value == null) return "–";
  if (value && (value < 1e-4 || value >= 1e15)) return value.toExponential(3);
  return value.toLocaleString("en", { maximumSignificantDigits: 15 });
}

const gapOf = (i) => (keys.gap(i) >= 0.01 && keys.gap(i) < 100 ? keys.gap(i).toFixed(3) : figure(keys.gap(i)));

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const chips = (texts) => texts.flatMap((text) => [make("bdi", { className: "chip" }, text), " "]);
const picture = (i) => detailOf(i).picture && make("img", { src: detailOf(i).picture, alt: `Centre ${i}` });
const swatch = (i) => detailOf(i).colour && make("i", { className: "swatch", style: `background: rgb(${detailOf(i).colour})` });
const link = (i) => make("button", { onclick: () => { choose(i); $("#detail h2").focus({ preventScroll: true }); } }, swatch(i), i);
const arrow = (score) => make("span", { className: score > 0 ? "above" : "below" }, score > 0 ? "▲" : "▼");

function about(i) {
  const { keywords, texts, columns } = detailOf(i);
  if (keywords) {
    const text = texts.find((text) => words.some((word) => text.toLowerCase().includes(word))) ?? texts[0];
    return [picture(i), ...chips(keywords.slice(0, 6)), text && make("div", { className: "quote", dir: "auto" }, text)];
  }
  const apart = ([name, value, overall, score]) =>
    make("span", { className: "chip" }, arrow(score), " ", make("bdi", {}, name), " ", make("b", {}, value), make("small", {}, ` all ${overall}`));
  if (columns?.length === 0 && keys.size(i) > 0) return [picture(i), make("span", { className: "quote" }, "Close to the mean of all rows")];
  return [picture(i), ...(columns ?? []).slice(0, 3).flatMap((column) => [apart(column), " "])];
}

function drawTable() {
  const body = $("#clusters tbody");
  const hadFocus = body.contains(document.activeElement);
  const rows = listed.slice(first, first + PAGE).map((i) => {
    const figures = [figure(keys.size(i)), figure(keys.spread(i)), gapOf(i), keys.gap(i) == null ? "–" : clusters.closest[i]];
    return make("tr", { tabIndex: 0, className: i === chosen ? "chosen" : "", onclick: () => choose(i), onkeydown: onRowKey },
      make("td", {}, swatch(i), i),
      $("th.about") && make("td", { className: "text about" }, about(i)),
      figures.map((text) => make("td", {}, text)));
  });
  body.replaceChildren(...rows);
  if (hadFocus) body.querySelector(".chosen")?.focus();
  const last = first + rows.length;
  $("#shown").textContent = rows.length ? `${figure(first + 1)} to ${figure(last)} of ${figure(listed.length)}` : "No such cluster";
  // A disabled button would drop the focus.
  $("#back").ariaDisabled = first === 0;
  $("#next").ariaDisabled = last === listed.length;
}

function onRowKey(event) {
  const step = { Enter: 0, " ": 0, ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  const position = first + event.currentTarget.sectionRowIndex + step;
  if (position in listed) choose(listed[position]);
}

function drawDetail(i) {
  const { keywords, texts, columns, rows, nearest } = detailOf(i);
  const part = (title, content, ...children) => (content?.length ? [make("h3", {}, title), ...children.map((child) => child())] : []);
  const line = (...cells) => make("tr", {}, cells.map((cell, j) => make("td", { className: j ? "" : "text" }, cell)));
  const table = (headings, lines) => make("table", {}, make("tr", {}, headings.map((text) => make("th", {}, text))), lines);
  const share = (keys.size(i) / (total || 1)).toLocaleString("en", { style: "percent", maximumSignificantDigits: 2 });
  const size = UNIT === "rows" ? `${figure(keys.size(i))} ${keys.size(i) === 1 ? "row" : "rows"}` : `A weight of ${figure(keys.size(i))}`;
  return [
    make("h2", { tabIndex: -1 }, swatch(i), `Cluster ${i}`),
    make("p", {}, `${size}, ${share} of all`, clusters.weights && `, with a weight of ${figure(clusters.weights[i])}`, ".",
      keys.gap(i) != null && [` Its least gap is ${gapOf(i)}, to cluster `, link(clusters.closest[i]), "."]),
    changesOf(i).length > 0 && make("p", {}, `Since the model before: ${changesOf(i).join(", ")}.`),
    picture(i),
    ...part("Keywords", keywords, () => make("div", {}, chips(keywords))),
    ...part("Typical texts", texts, () => make("div", {}, texts.map((text) => make("blockquote", { dir: "auto" }, text)))),
    ...part("What sets it apart", columns, () => table(["Column", "Here", "All rows"],
      columns.map(([name, value, overall, score]) => line([arrow(score), " ", make("bdi", {}, name)], make("b", {}, value), overall)))),
    columns?.length === 0 && keys.size(i) > 0 && make("p", {}, "It is close to the mean of all rows in every column."),
    ...part("Typical rows", rows, () => make("div", { id: "typical" }, chips(rows))),
    ...part("Nearest clusters", nearest, () => table(["Cluster", "Distance"],
      nearest.map(([j, distance]) => line([link(j), " ", picture(j), (detailOf(j).keywords ?? []).slice(0, 3).flatMap((word) => [make("bdi", {}, word), " "])].flat(), figure(distance))))),
  ].filter(Boolean);
}

function turnTo(position) {
  if (position < 0 || position >= Math.max(listed.length, 1)) return;
  first = position - (position % PAGE);
  drawTable();
}

// With null, nothing is chosen.
function choose(i) {
  chosen = i;
  if (i !== null && !listed.includes(i)) {
    $("#find").value = "";
    list([]);
  }
  $("#detail").replaceChildren(...(i === null ? [make("p", {}, "No such cluster.")] : drawDetail(i)));
  turnTo(Math.max(listed.indexOf(i), 0));
  for (const react of onChoice) react(i);
}

// Lists the clusters whose description holds all these words.
function list(wanted) {
  words = wanted;
  const matches = (i) => {
    const { keywords = [], texts = [], columns = [] } = detailOf(i);
    const text = [...changesOf(i), ...keywords, ...texts, ...columns.map(([name]) => name)].join("\n").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  listed = words.length ? order.filter((i) => (i in clusters.details || changesOf(i).length) && matches(i)) : order;
  for (const react of onList) react();
}

function sortBy(heading) {
  const by = heading.dataset.by;
  const ascends = heading.ariaSort ? heading.ariaSort === "descending" : by === "gap" || by === "number";
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = ascends ? "ascending" : "descending";
  // Clusters without the figure come last either way.
  const ranks = Float64Array.from(clusters.sizes.keys(), (i) => (keys[by](i) == null ? Infinity : (ascends ? 1 : -1) * keys[by](i)));
  order.sort((a, b) => ranks[a] - ranks[b] || a - b);
  list(words);
  turnTo(0);
}

function find(query) {
  const number = /^\d[\d,]*$/.test(query) ? Number(query.replaceAll(",", "")) : -1;
  const isCluster = number in clusters.sizes;
  list(isCluster ? [] : query.toLowerCase().split(/\s+/).filter(Boolean));
  choose(isCluster ? number : ((query ? null : chosen) ?? listed[0] ?? null));
}

for (const [name, numbers] of changes) {
  // A lower k leaves numbers that no cluster has.
  const some = [...numbers].slice(0, MOST_CHANGED).flatMap((i) => [i in clusters.sizes ? link(i) : make("span", {}, i), " "]);
  const rest = numbers.size - MOST_CHANGED;
  const more = rest > 0 && make("button", { onclick: () => find(($("#find").value = name)) }, `and ${figure(rest)} more`);
  $("#changes dl").append(make("dt", {}, name), make("dd", {}, numbers.size ? some : "none", more));
  // On a phone, what was chosen is far below.
  $("#changes dl").onclick = ({ target }) => target.matches("button") && $("#detail").scrollIntoView({ block: "nearest" });
}
for (const heading of document.querySelectorAll("th[data-by]")) heading.onclick = () => sortBy(heading);
$("#back").onclick = () => turnTo(first - PAGE);
$("#next").onclick = () => turnTo(first + PAGE);
$("#find").oninput = ({ target }) => find(target.value.trim());
