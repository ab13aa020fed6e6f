const runs = document.getElementById("runs");
const updates = new EventSource("rpdask/updates");
let silence;

// Only what has changed is replaced, so that a selection elsewhere stays.
function morph(shown, wanted) {
  const nodes = [...wanted.childNodes];
  while (shown.childNodes.length > nodes.length) shown.lastChild.remove();
  nodes.forEach((node, i) => {
    const old = shown.childNodes[i];
    if (!old) shown.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) morph(old, node);
    else old.replaceWith(node);
  });
}

// Runs that have ended stay as they are. The figures of the others can no longer be trusted.
function halt(status, message) {
  for (const run of runs.querySelectorAll("article:not(:has(.finished, .failed))")) {
    Object.assign(run.querySelector(".status"), { textContent: status, className: `status ${status.toLowerCase()}` });
    Object.assign(run.querySelector(".notice"), { textContent: message, hidden: false });
    for (const figure of run.querySelectorAll(".now")) figure.textContent = "–";
    run.querySelector(".open")?.classList.replace("open", "halted");
  }
}

function awaitNews() {
  clearTimeout(silence);
  const message = "Stalled: the scheduler is silent. If it runs inside the command, that may be paused.";
  silence = setTimeout(halt, 1000 * STALL_SECONDS, "Stalled", message);
}

updates.onmessage = ({ data }) => {
  const wanted = document.createElement("div");
  wanted.innerHTML = JSON.parse(data);
  morph(runs, wanted);
  awaitNews();
};
updates.onerror = () => {
  clearTimeout(silence);
  halt("Lost", "The scheduler no longer answers, and the run had not ended. This is its last state.");
};
awaitNews();
