// Scatter plots of an error against a size. The page's script calls `globalThis.scatter`.

/**
 * @typedef {{x: number, y: number, tone: string, label: string}} Point A negative `y` is an error that is not finite.
 * @typedef {{last: number, first: number}} Edge
 */

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [520, 250, 50, 14, 22, 36];
/** The bands above and below the scale, for errors that are not finite and for exact answers. */
const BAND = 14;

/** @type {(parent: Element, name: string, attributes: Record<string, string | number>, text?: string) => Element} */
function add(parent, name, attributes, text) {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", name));
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  if (text !== undefined) node.textContent = text;
  return node;
}

/** @type {(values: number[]) => number[]} */
function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

/** @type {(low: number, high: number, most: number) => number[]} Whole numbers between two, 0 among them if it can be. */
function ticks(low, high, most) {
  const step = Math.max(1, Math.ceil((high - low) / most));
  const first = Math.ceil(low / step) * step;
  return Array.from({ length: Math.floor((high - first) / step) + 1 }, (_, index) => first + index * step);
}

/** @type {(points: Point[], edges: Edge[], key: string, title: string, limit: number | null) => HTMLElement} */
globalThis.scatter = (points, edges, key, title, limit) => {
  const figure = document.createElement("figure");
  figure.className = "plot";
  const svg = add(figure, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title });
  figure.appendChild(document.createElement("figcaption")).textContent = title;

  const sizes = [...points.map((point) => point.x), ...edges.flatMap((edge) => [edge.last, edge.first])];
  const isLogarithmic = !key.startsWith("mag") && sizes.every((size) => size > 0);
  const warp = isLogarithmic ? Math.log2 : Number;
  const [left, right] = extent(sizes.map(warp)).map((end, side) => end + side - 0.5);
  const errors = [...points.map((point) => point.y), limit ?? 0].filter((error) => error > 0).map(Math.log10);
  const [least, most] = errors.length ? extent(errors) : [0, 0];
  const [low, high] = [Math.floor(least - 0.1), Math.ceil(most + 0.1)];
  /** @type {(at: number) => number} */
  const across = (at) => LEFT + ((at - left) / (right - left)) * (WIDTH - LEFT - RIGHT);
  /** @type {(at: number) => number} */
  const up = (at) => TOP + BAND + ((high - at) / (high - low)) * (HEIGHT - TOP - BOTTOM - 2 * BAND);
  const floor = HEIGHT - BOTTOM;

  const levels = ticks(low, high, 6).map((power) => [up(power), power ? `1e${power}` : "1"]);
  for (const [y, text] of [[TOP, "∞"], ...levels, [floor, "0"]]) {
    add(svg, "line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y, y2: y, class: "rule" });
    add(svg, "text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, text);
  }
  for (const at of ticks(left, right, 8)) {
    add(svg, "text", { x: across(at), y: floor + 17, "text-anchor": "middle" }, String(isLogarithmic ? 2 ** at : at));
  }
  add(svg, "text", { x: (LEFT + WIDTH) / 2, y: HEIGHT - 3, "text-anchor": "middle" }, key);

  // Points on one pixel are drawn once, and wrong ones over those that pass.
  const drawn = new Set();
  for (const point of points.toSorted((a, b) => Number(a.tone !== "pass") - Number(b.tone !== "pass"))) {
    const cx = Math.round(across(warp(point.x)));
    const cy = Math.round(point.y > 0 ? up(Math.log10(point.y)) : point.y < 0 ? TOP : floor);
    const place = `${cx} ${cy} ${point.tone}`;
    if (drawn.has(place)) continue;
    drawn.add(place);
    add(
      add(svg, "circle", { cx, cy, r: point.tone === "pass" ? 2.5 : 4, class: point.tone }),
      "title",
      {},
      point.label,
    );
  }
  if (limit !== null) {
    const y = up(Math.log10(limit));
    add(svg, "line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y, y2: y, class: "limit" });
    add(svg, "text", { x: WIDTH - RIGHT, y: y - 4, "text-anchor": "end" }, "limit");
  }
  let labelled = -Infinity;
  for (const edge of edges.toSorted((a, b) => a.first - b.first)) {
    const x = across((warp(edge.last) + warp(edge.first)) / 2);
    add(svg, "line", { x1: x, x2: x, y1: TOP - 6, y2: floor, class: "edge" });
    if (x - labelled < 50) continue;
    labelled = x;
    add(svg, "text", { x, y: TOP - 10, "text-anchor": "middle" }, `${edge.last} | ${edge.first}`);
  }
  return figure;
};
