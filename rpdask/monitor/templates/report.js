// The table shows a page at a time, so that it stays quick and readable at any k.
const PAGE = 12;
const $ = (selector) => document.querySelector(selector);
const keys = {
  number: (i) => i,
  size: (i) => clusters.sizes[i],
  spread: (i) => clusters.spreads[i],
  gap: (i) => clusters.gaps[i][0],
};
const order = [...clusters.sizes.keys()];
let first = 0;
let chosen = null;

const figure = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 15 }) ?? "";

function drawTable() {
  const body = $("#clusters tbody");
  body.replaceChildren();
  for (const i of order.slice(first, first + PAGE)) {
    const row = body.insertRow();
    const size = keys.size(i) < 1000 ? Number(keys.size(i).toPrecision(4)) : Math.round(keys.size(i));
    const cells = [i, ...[size, keys.spread(i), keys.gap(i)].map(figure), clusters.neighbours[i].join(", ")];
    for (const text of cells) row.insertCell().textContent = text;
    row.lastChild.className = "text";
    row.className = i === chosen ? "chosen" : "";
    row.onclick = () => choose(i);
  }
  const last = Math.min(first + PAGE, order.length);
  $("#shown").textContent = `${figure(first + 1)} to ${figure(last)} of ${figure(order.length)}`;
  $("#back").disabled = first === 0;
  $("#next").disabled = last === order.length;
}

function sortBy(heading) {
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  const key = keys[heading.dataset.by];
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  order.sort((a, b) => sign * (key(a) - key(b)) || a - b);
  turnTo(0);
}

function turnTo(position) {
  first = position - (position % PAGE);
  drawTable();
}

function choose(i) {
  chosen = i;
  const place = (j) => ["cx", "cy"].map((name) => Number($(`#c${j}`).getAttribute(name)));
  const [x, y] = place(i);
  const others = clusters.neighbours[i];
  const lines = others.map(place).map(([a, b]) => `<line x1="${x}" y1="${y}" x2="${a}" y2="${b}"/>`);
  // On a crowded map the neighbours' numbers would cover one another.
  const labels = [...(order.length > 300 ? [] : others), i].map((j) => `<text transform="translate(${place(j)})" x="5" y="-5">${j}</text>`);
  $("#chosen").innerHTML = [...lines, ...labels].join("");
  const near = others.map((j, rank) => `${j} at ${figure(clusters.gaps[i][rank])}`).join(", ");
  const typical = clusters.typical?.[i];
  $("#detail").textContent =
    `Cluster ${i}.` + (near && ` Nearest clusters: ${near}.`) + (typical ? ` Typical rows: ${typical}.` : "");
  turnTo(order.indexOf(i));
}

for (const heading of document.querySelectorAll("th[data-by]")) heading.onclick = () => sortBy(heading);
$("#back").onclick = () => turnTo(first - PAGE);
$("#next").onclick = () => turnTo(first + PAGE);
$("#find").oninput = ({ target }) => target.valueAsNumber in clusters.sizes && choose(target.valueAsNumber);
$("#map svg").onclick = ({ target }) => target.tagName === "circle" && choose(Number(target.id.slice(1)));
sortBy($("th[data-by=size]"));
choose(order[0]);
