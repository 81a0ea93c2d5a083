const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

/** A value to `digits` significant digits, or to the nearest whole number if that has more. */
function number(value, digits = 3) {
  const size = Math.abs(value);
  const rounded = size >= 10 ** digits && size < 1e6 ? Math.round(value) : +value.toPrecision(digits);
  const text = size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : `${rounded}`;
  return text.replaceAll("-", "−");
}
const amount = (value, digits) => `${number(value, digits)} ${data.unit}`.trim();
const percent = (value) => `${number(100 * value)}%`;

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** The map from values to pixels between `from` and `to`, with round values for its ticks. */
function axis(values, from, to, { log = false, whole = false, tight, gap }) {
  const scaled = values.map(log ? Math.log10 : Number).filter(Number.isFinite);
  let low = scaled.reduce((a, b) => Math.min(a, b), scaled[0] ?? 0);
  let high = scaled.reduce((a, b) => Math.max(a, b), scaled[0] ?? 0);
  if (low === high) high += Math.abs(high) || 1;
  const rough = (high - low) / Math.max(2, Math.abs(to - from) / gap);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(decade * [1, 2, 5, 10].find((m) => m * decade >= rough * 0.999), log || whole);
  if (!tight) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  const ticks = [];
  for (let i = Math.ceil(low / step - 1e-9); i <= high / step + 1e-9; i++) {
    ticks.push(log ? 10 ** (i * step) : i * step);
  }
  const at = (value) => {
    const position = log ? Math.max(low, Math.log10(value)) : value;
    return (from + ((to - from) * (position - low)) / (high - low)).toFixed(1);
  };
  return { at, ticks, from, to };
}

/** A mark has a `style` (line, dashed, band or bars), a `colour`, and `x`, `y` or both. With one
 * alone it is a rule across the chart. A band runs from `base` up to `y`. */
function chart(id, marks, { xLabel, yLabel, height = 210, log, whole, span, tick = (v) => number(v, 5) }) {
  const box = $(id);
  box.replaceChildren();
  const legend = add(box, "div", { class: "legend" });
  add(legend, "span", {}, yLabel);
  // Only the marks stretch with the box, so that text keeps its size on paper of any width.
  const width = Math.max(140, Math.min(600, box.clientWidth - 66));
  const svg = add(box, "svg", { height, role: "img", "aria-label": `${yLabel} against ${xLabel}` });
  const bars = marks.filter((mark) => mark.style === "bars");
  const xs = [...marks.flatMap((m) => m.x ?? []), ...bars.flatMap((m) => m.x.flatMap((v) => [v - 0.6, v + 0.6]))];
  const ys = [...marks.flatMap((m) => [m.y ?? [], m.base ?? []].flat()), ...bars.map(() => 0)];
  const x = axis(xs, 0, width, { whole, tight: true, gap: 60 });
  const y = axis(span ?? ys, height - 38, 8, { log, tight: !!span, gap: 34 });
  for (const value of y.ticks) {
    add(svg, "line", { class: "grid", x2: "100%", y1: y.at(value), y2: y.at(value) });
    add(svg, "text", { x: -8, y: y.at(value), dy: 4, "text-anchor": "end" }, tick(value));
  }
  for (const value of x.ticks) {
    add(svg, "text", { x: `${(100 * x.at(value)) / width}%`, y: y.from + 17, "text-anchor": "middle" }, number(value, 5));
  }
  add(svg, "text", { x: "50%", y: height - 3, "text-anchor": "middle" }, xLabel);
  // Marks are drawn in a viewport of their own, which clips them to the axes.
  const frame = { y: y.to - 1, height: y.from - y.to + 2, preserveAspectRatio: "none" };
  const plot = add(svg, "svg", { ...frame, viewBox: `0 ${frame.y} ${width} ${frame.height}` });
  for (const mark of marks) {
    const look = { class: `${mark.style ?? "line"} ${mark.colour}` };
    add(plot, "path", { ...look, d: outline(mark, x, y) });
    if (mark.name) add(add(legend, "span"), "i", look).after(mark.name);
  }
}

function outline(mark, x, y) {
  if (mark.x === undefined) return `M${x.from} ${y.at(mark.y)}H${x.to}`;
  if (mark.y === undefined) return `M${x.at(mark.x)} ${y.from}V${y.to}`;
  if (mark.style === "bars") {
    const half = Math.min(24, Math.max(0.3, 0.4 * (x.at(1) - x.at(0))));
    const bar = (at, i) => `M${x.at(at) - half} ${y.at(0)}V${y.at(mark.y[i])}h${2 * half}V${y.at(0)}Z`;
    return mark.x.map(bar).join("");
  }
  const points = (values) => values.map((value, i) => `${x.at(mark.x[i])} ${y.at(value)}`);
  return `M${[...points(mark.y), ...points(mark.base ?? []).reverse()].join("L")}`;
}

const counted = (values) => values.map((_, i) => i + 1);
