// The pictures of all clusters. Each one marks the chosen cluster, and can choose another.
const MOST_IN_GALLERY = 200;
// On a more crowded map, the numbers of all clusters, or of the neighbours, would cover one another.
const MOST_ALL_NUMBERED = 16;
const MOST_WITH_NUMBERS = 300;

function followMap(map) {
  const circles = [...map.querySelectorAll("circle")];
  const numberOf = (circle) => Number(circle.id.slice(1));
  const place = (circle) => [circle.cx.baseVal.value, circle.cy.baseVal.value];
  // One circle at a time takes the focus, so that Tab does not visit thousands.
  let focused = circles[0];
  onChoice.push((i) => {
    const own = $(`#c${i}`);
    const others = own ? (detailOf(i).nearest ?? []).map(([j]) => $(`#c${j}`)).filter(Boolean) : [];
    const at = (circle, x, y) => `${x}="${circle.getAttribute("cx")}" ${y}="${circle.getAttribute("cy")}"`;
    const lines = others.map((other) => `<line ${at(own, "x1", "y1")} ${at(other, "x2", "y2")}/>`);
    const near = own ? [...(circles.length > MOST_WITH_NUMBERS ? [] : others), own] : [];
    const named = circles.length > MOST_ALL_NUMBERED ? near : circles;
    $("#chosen").innerHTML = [...lines, ...named.map((circle) => `<text ${at(circle, "x", "y")} dx="6" dy="-6">${numberOf(circle)}</text>`)].join("");
    const before = focused;
    focused = own ?? focused;
    Object.assign(focused, { tabIndex: 0, role: "button", ariaLabel: `Cluster ${numberOf(focused)}` });
    if (map.contains(document.activeElement)) focused.focus({ preventScroll: true });
    if (before !== focused) before.removeAttribute("tabindex");
  });
  map.onclick = ({ target }) => target.id.match(/^c\d+$/) && choose(numberOf(target));
  map.onkeydown = (event) => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Enter: [0, 0], " ": [0, 0] }[event.key];
    if (!way) return;
    event.preventDefault();
    const [x, y] = place(focused);
    // The nearest circle that way, where a step aside costs more than a step ahead.
    const cost = (circle) => {
      const [dx, dy] = [place(circle)[0] - x, place(circle)[1] - y];
      const ahead = dx * way[0] + dy * way[1];
      return ahead > 0 ? ahead + 2 * Math.abs(dx * way[1] - dy * way[0]) : Infinity;
    };
    choose(numberOf(circles.reduce((best, circle) => (cost(circle) < cost(best) ? circle : best), focused)));
  };
}

function followGallery(gallery) {
  const mark = () => { for (const button of gallery.querySelectorAll("button")) button.className = Number(button.value) === chosen ? "chosen" : ""; };
  onList.push(() => {
    const shown = listed.filter((i) => detailOf(i).picture).slice(0, MOST_IN_GALLERY);
    gallery.querySelector("p").textContent = `${shown.length < listed.length ? `The first ${shown.length}, in` : "In"} the order of the table.`;
    gallery.querySelector("div").replaceChildren(...shown.map((i) => make("button", { value: i, onclick: () => choose(i) }, picture(i), i)));
    mark();
  });
  onChoice.push(mark);
}

function followRaster(image, canvas, alone) {
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const isOf = (i, data, at) => data[at + 3] && detailOf(i).colour?.every((value, channel) => data[at + channel] === value);
  // The canvas lies over the map, and holds all of it or the chosen cluster alone.
  const draw = (only) => {
    if (!image.naturalWidth) return;
    Object.assign(canvas, { width: image.naturalWidth, height: image.naturalHeight });
    context.drawImage(image, 0, 0);
    image.style.opacity = only ? 0.15 : 1;
    if (!only) return;
    const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
    for (let at = 0; at < pixels.data.length; at += 4) if (!isOf(chosen, pixels.data, at)) pixels.data[at + 3] = 0;
    context.putImageData(pixels, 0, 0);
  };
  onChoice.push((image.onload = alone.onchange = () => draw(alone.checked)));
  canvas.onclick = ({ offsetX, offsetY }) => {
    draw(false);
    const { data } = context.getImageData((offsetX * canvas.width) / canvas.clientWidth, (offsetY * canvas.height) / canvas.clientHeight, 1, 1);
    choose(Object.keys(clusters.details).map(Number).find((i) => isOf(i, data, 0)) ?? chosen);
  };
}

function followHeatmap(heatmap) {
  const buttons = heatmap.querySelectorAll("button");
  const pointer = heatmap.querySelector(".pointer b");
  for (const button of buttons) button.onclick = () => choose(Number(button.dataset.cluster));
  for (const strip of heatmap.querySelectorAll("img")) {
    strip.onclick = ({ offsetX }) => choose(STRIPES[Math.floor((offsetX / strip.clientWidth) * STRIPES.length)] ?? chosen);
  }
  onChoice.push((i) => {
    for (const button of buttons) button.className = Number(button.dataset.cluster) === i ? "chosen" : "";
    const style = `left: ${(100 * (STRIPES.indexOf(i) + 0.5)) / STRIPES.length}%`;
    if (pointer) Object.assign(pointer, { hidden: !STRIPES.includes(i), textContent: i, style });
  });
}

followMap($("#map svg"));
if ($("#gallery")) followGallery($("#gallery"));
if ($("#raster")) followRaster($("#raster img"), $("#raster canvas"), $("#alone"));
if ($("#heatmap")) followHeatmap($("#heatmap"));
