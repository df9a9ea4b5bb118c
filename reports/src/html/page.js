// The filters, the plots and the list of results. Text from the report reaches the page only as `textContent`.

/**
 * @typedef {object} Result
 * @property {string} target
 * @property {string} id
 * @property {number} number Of the id among the texts, which is how a finding lists its cases.
 * @property {string} op
 * @property {string} type The first of the id's types.
 * @property {string} verdict
 * @property {string} word The cause, or else the class.
 * @property {string} detail
 * @property {number[] | null} errors The error over its limit, and the NMSE; -1 where they are not finite.
 */

const PAGE = 100;
const [head, rows] = JSON.parse(document.getElementById("data").textContent);
const { texts, verdicts, boundaries } = head;
const sizes = new Map(Object.entries(head.sizes));

/** @type {Result[]} */
const results = rows.map(([target, number, verdict, word, detail, errors]) => ({
  target: texts[target],
  id: texts[number],
  number,
  op: texts[number].split("/")[0],
  type: /\/type(?:_k)?=([^,]*)/.exec(texts[number])?.[1] ?? "f32",
  verdict: verdicts[verdict],
  word: texts[word],
  detail: texts[detail],
  errors,
}));

const form = document.getElementById("filters");
const keys = document.getElementById("key");
const FIELDS = ["target", "op", "type", "verdict"];
const TONES = { pass: "pass", hazard: "hazard", unsupported: "idle", skipped: "idle" };
/** @type {(verdict: string) => string} */
const tone = (verdict) => TONES[verdict] ?? "fail";
/** @type {(result: Result) => boolean} */
const isWrong = (result) => ["hazard", "fail"].includes(tone(result.verdict));
let shown = PAGE;

/** @type {(result: Result, key: string) => number} */
function size(result, key) {
  const pair = result.id.split(/[/,]/).find((part) => part.startsWith(`${key}=`));
  return pair ? Number(pair.slice(key.length + 1)) : sizes.get(result.op)?.[key];
}

/** @type {(own: Result[], edges: object[], key: string, measure: number) => HTMLElement[]} One figure, or none. */
function plot(own, edges, key, measure) {
  const point = (result) => ({
    x: size(result, key),
    y: result.errors ? result.errors[measure] : -1,
    tone: tone(result.verdict),
    label: `${result.id}: ${result.verdict} ${result.word}`,
  });
  const points = own.map(point).filter((one) => one.tone !== "idle" && Number.isFinite(one.x));
  const title = `${measure ? "NMSE" : "Error over its limit"} against ${key}, in ${points.length} results`;
  const along = edges.filter((edge) => edge.key === key);
  return points.length ? [globalThis.scatter(points, along, key, title, measure ? null : 1)] : [];
}

const cards = [...document.querySelectorAll(".finding")].map((node) => {
  const index = Number(node.dataset.index);
  return { node, index, cases: new Set(head.findings[index]), text: node.textContent.toLowerCase(), isDrawn: false };
});

/** @type {(card: (typeof cards)[0]) => void} Plots a finding's cases among those of the same types that pass. */
function illustrate(card) {
  if (card.isDrawn || !card.node.open) return;
  card.isDrawn = true;
  const { target, op } = card.node.dataset;
  const own = results.filter((result) => result.target === target && result.op === op);
  const types = new Set(own.filter((result) => card.cases.has(result.number)).map((result) => result.type));
  const near = own.filter((one) => card.cases.has(one.number) || (one.verdict === "pass" && types.has(one.type)));
  const edges = boundaries.filter((edge) => edge.finding === card.index);
  for (const key of [...new Set(edges.length ? edges.map((edge) => edge.key) : ["n"])].slice(0, 2)) {
    card.node.querySelector(".figures").append(...plot(near, edges, key, 0));
  }
}

/** @type {(matching: Result[]) => void} Plots the target and op of the first wrong result, or of the first. */
function drawPlots(matching) {
  const lead = matching.find(isWrong) ?? matching.find((result) => result.errors);
  const section = document.getElementById("plots");
  section.hidden = !lead;
  if (!lead) return;
  const own = matching.filter((result) => result.target === lead.target && result.op === lead.op);
  const edges = boundaries.filter((edge) => edge.target === lead.target && edge.op === lead.op);
  const names = Object.keys(sizes.get(lead.op) ?? { n: 1 });
  const key = [keys.value, edges[0]?.key, "n"].find((name) => names.includes(name)) ?? names[0];
  keys.replaceChildren(...names.map((name) => new Option(name, name, false, name === key)));
  document.getElementById("plotted").textContent = `${lead.op} on ${lead.target} (the filters choose others),`;
  section.querySelector(".figures").replaceChildren(...plot(own, edges, key, 0), ...plot(own, edges, key, 1));
}

/** @type {(matching: Result[]) => void} */
function drawList(matching) {
  const number = (value) => (value === undefined ? "" : value < 0 ? "∞" : value.toExponential(1));
  const line = (result) => {
    const row = document.createElement("tr");
    const badge = row.insertCell().appendChild(document.createElement("span"));
    Object.assign(badge, { className: `badge ${tone(result.verdict)}`, textContent: result.verdict });
    const [ratio, nmse] = result.errors ?? [];
    const cells = [result.target, result.id, result.word, number(ratio), number(nmse), result.detail];
    const classes = ["whole", "id", "whole", "number", "number", ""];
    for (const [at, textContent] of cells.entries()) {
      Object.assign(row.insertCell(), { textContent, className: classes[at] });
    }
    return row;
  };
  const ordered = [...matching.filter(isWrong), ...matching.filter((result) => !isWrong(result))];
  document.querySelector("#results tbody").replaceChildren(...ordered.slice(0, shown).map(line));
  document.getElementById("shown").textContent = `${matching.length} of ${results.length} results match.`;
  document.getElementById("more").hidden = matching.length <= shown;
}

/** @type {() => void} */
function update() {
  const chosen = FIELDS.map((field) => [field, form.elements[field].value]).filter(([, value]) => value);
  const words = form.elements.text.value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (text) => words.every((word) => text.includes(word));
  /** Fields that a thing does not have keep nothing out. */
  const fits = (thing) => chosen.every(([field, value]) => (thing[field] ?? value) === value);
  const described = (one) => `${one.id} ${one.word} ${one.detail}`.toLowerCase();
  const fitting = results.filter(fits);
  const matching = words.length ? fitting.filter((result) => hasWords(described(result))) : fitting;

  const wrong = matching.filter(isWrong);
  for (const card of cards) {
    const isListed = wrong.some((one) => one.target === card.node.dataset.target && card.cases.has(one.number));
    card.node.hidden = !isListed && !(fits(card.node.dataset) && !form.elements.type.value && hasWords(card.text));
  }
  const hidden = cards.filter((card) => card.node.hidden).length;
  const note = document.getElementById("unmatched");
  if (note) note.textContent = hidden ? `The filters hide ${hidden} of ${cards.length}.` : "";
  for (const node of document.querySelectorAll(".target, .grid tr[data-op]")) node.hidden = !fits(node.dataset);
  drawPlots(matching);
  drawList(matching);
}

for (const field of FIELDS) {
  const values = [...new Set(results.map((result) => result[field]))];
  form.elements[field].append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
}
form.addEventListener("input", () => {
  shown = PAGE;
  update();
});
form.addEventListener("submit", (event) => event.preventDefault());
// The fields are cleared after this event.
form.addEventListener("reset", () => setTimeout(update));
keys.addEventListener("input", update);
document.getElementById("more").addEventListener("click", () => {
  shown *= 4;
  update();
});
document.getElementById("targets").addEventListener("click", (event) => {
  const cell = event.target.closest("td[data-type]");
  if (!cell) return;
  const chosen = { ...cell.closest(".target").dataset, ...cell.parentElement.dataset, ...cell.dataset };
  for (const field of FIELDS) form.elements[field].value = chosen[field] ?? "";
  update();
  document.getElementById("plots").scrollIntoView();
});
for (const card of cards) {
  card.node.addEventListener("toggle", () => illustrate(card));
  illustrate(card);
}
form.hidden = false;
document.getElementById("results").hidden = false;
update();
