const [rows, columns] = data.shape;
const canvases = [...document.querySelectorAll(".frame canvas")];
const probe = { row: rows >> 1, column: columns >> 1 };
let slice, index, greys;

/** Colour maps, as evenly spaced stops. */
const GREY = [[0, 0, 0], [255, 255, 255]];
const HEAT = [[8, 8, 28], [70, 24, 108], [160, 48, 110], [236, 110, 66], [252, 234, 150]];
const SIGNED = [[130, 205, 255], [36, 100, 190], [14, 16, 22], [190, 78, 36], [255, 200, 130]];

function colours(stops) {
  const table = new Uint8ClampedArray(256 * 4).fill(255);
  for (let i = 0; i < 256; i++) {
    const at = (i / 255) * (stops.length - 1);
    const [from, to = from] = stops.slice(Math.floor(at));
    table.set(from.map((value, c) => value + (to[c] - value) * (at % 1)), 4 * i);
  }
  return table;
}

/** The inverse of `packed` in report_slices.py. */
async function unpacked({ bytes, low, step, shape }) {
  const deflated = new Blob([Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float64Array(planes.length / 2);
  for (let i = 0, code = 0; i < values.length; i++) {
    code = (code + planes[i] + 256 * planes[values.length + i]) & 0xffff;
    values[i] = low + step * code;
  }
  return Object.assign(values, { shape, step });
}

/** `a − b`, averaged over the channels. */
function difference(a, b) {
  const values = new Float64Array(rows * columns);
  const channels = a.length / values.length;
  for (let i = 0; i < a.length; i++) values[i % values.length] += (a[i] - b[i]) / channels;
  return Object.assign(values, { shape: data.shape, step: Math.max(a.step, b.step) });
}

function paint(canvas, values, stops, low, high, label = amount) {
  const [height, width] = values.shape.slice(-2);
  const [count, table] = [height * width, colours(stops)];
  const picture = new ImageData(width, height);
  const shade = (value) => Math.max(0, Math.min(255, Math.round((255 * (value - low)) / (high - low))));
  for (let i = 0; i < count; i++) {
    for (let c = 0; c < 3; c++) {
      picture.data[4 * i + c] = table[4 * shade(values[values.length > count ? c * count + i : i]) + c];
    }
    picture.data[4 * i + 3] = 255;
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
  const [left, bar, right] = $(`scale-${canvas.id}`).children;
  bar.getContext("2d").putImageData(new ImageData(table, 256, 1), 0, 0);
  [left.textContent, right.textContent] = [label(low), label(high)];
}

function paintWindowed() {
  const [level, half] = [$("level").valueAsNumber, $("window").valueAsNumber / 2];
  if (!(half > 0) || Number.isNaN(level)) return;
  greys = [level - half, level + half];
  for (const name of ["direct", "image", "truth"]) {
    if (slice?.[name]) paint($(name), slice[name], GREY, ...greys);
  }
  showProbe();
}

function setWindow(level, width) {
  const tidy = (value) => +value.toPrecision(4);
  [$("level").value, $("window").value] = [tidy(level), tidy(width)];
  paintWindowed();
}

/** A layer's values under the probe, one for each channel, to the digits that the page holds. */
function probed(name) {
  const { length, step } = slice[name];
  const unit = 10 ** Math.ceil(Math.log10(step));
  const values = [];
  for (let i = probe.row * columns + probe.column; i < length; i += rows * columns) {
    values.push(number(Math.round(slice[name][i] / unit) * unit, 4));
  }
  return values.length > 1 ? `(${values.join(", ")})` : values[0];
}

function showProbe() {
  if (!slice) return;
  const unit = data.unit && ` ${data.unit}`;
  const side = slice.misses?.[probe.row * columns + probe.column];
  const verdict = side > 0.5 ? "above the interval" : side < -0.5 ? "below the interval" : "inside the interval";
  for (const canvas of canvases) {
    $(`value-${canvas.id}`).value = canvas.id === "misses" ? "" : probed(canvas.id) + unit;
    canvas.nextSibling.style.left = `${(100 * (probe.column + 0.5)) / columns}%`;
    canvas.nextSibling.style.top = `${(100 * (probe.row + 0.5)) / rows}%`;
  }
  let words = `Row ${probe.row * data.stride}, column ${probe.column * data.stride}: ${probed("image")}${unit}`;
  if (slice.lower) words += `, with an interval from ${probed("lower")} to ${probed("upper")}${unit}`;
  if (slice.truth) words += `. The truth is ${probed("truth")}${unit}${slice.misses ? `, ${verdict}` : ""}`;
  $("readout").textContent = `${words}.`;

  const colour = slice.image.length > rows * columns;
  const start = (colour * rows + probe.row) * columns;
  const row = (name) => Array.from(slice[name].subarray(start, start + columns));
  const x = row("image").map((_, i) => i * data.stride);
  const marks = [
    slice.lower && { name: "interval", style: "band", colour: "first", x, y: row("upper"), base: row("lower") },
    slice.direct && !slice.lower && { name: "direct", colour: "faint", x, y: row("direct") },
    slice.truth && { name: "truth", colour: "second", x, y: row("truth") },
    { name: "image", colour: "first", x, y: row("image") },
    { style: "dashed", colour: "faint", x: probe.column * data.stride },
  ];
  const yLabel = `Along this row${colour ? ", green" : ""}${unit && ` (${data.unit})`}`;
  chart("profile", marks.filter(Boolean), { xLabel: "Column", yLabel, whole: true, span: greys });
}

function showFit() {
  const [residual, noise] = data.fit[index];
  const times = noise ? `, ${number(residual / noise, 2)} times the expected noise of ${number(noise)}` : "; no noise was expected";
  $("fit-words").textContent = `The residual's root mean square is ${number(residual)}${times}.`;
  const x = counted(data.fit);
  const noises = data.fit.flatMap(([, level]) => [level, level]);
  const marks = [
    { style: "bars", colour: "faint", x, y: data.fit.map(([value]) => value) },
    { name: "this slice", style: "bars", colour: "first", x: [index + 1], y: [residual] },
    { name: "expected noise", colour: "second", x: x.flatMap((at) => [at - 0.5, at + 0.5]), y: noises },
  ];
  chart("fit", marks, { xLabel: "Slice", yLabel: "Data residual", whole: true });
}

function showRun() {
  const { words, ...series } = data.runs[data.shown.indexOf(index)];
  $("run-words").textContent = words;
  for (const [id, yLabel] of [["convergence", "Relative change"], ["objective", "Objective"]]) {
    if (!series[id]) continue;
    const options = { xLabel: "Step", yLabel, whole: true, log: id === "convergence" };
    chart(id, [{ colour: "first", ...series[id] }], options);
  }
}

function showCharts() {
  showProbe();
  if (data.fit) showFit();
  if (data.runs) showRun();
}

async function showSlice() {
  const wanted = $("slice").valueAsNumber;
  const layers = {};
  for (const [name, layer] of Object.entries(data.slices[wanted])) layers[name] = await unpacked(layer);
  if (wanted !== $("slice").valueAsNumber) return;
  [slice, index] = [layers, data.shown[wanted]];
  $("number").value = `${index + 1} of ${data.count}`;
  if (slice.lower) paint($("width"), (slice.width = difference(slice.upper, slice.lower)), HEAT, 0, data.widest);
  if (slice.truth) paint($("error"), (slice.error = difference(slice.image, slice.truth)), SIGNED, -data.worst, data.worst);
  if (slice.misses) paint($("misses"), slice.misses, SIGNED, 1, -1, (side) => (side < 0 ? "truth below" : "truth above"));
  if (slice.residual) paint($("residual"), slice.residual, SIGNED, -4, 4, (times) => `${number(times)} × RMS`);
  paintWindowed();
  showCharts();
  document.body.dataset.ready = index;
}

function moveProbe(row, column) {
  probe.row = Math.max(0, Math.min(rows - 1, Math.floor(row)));
  probe.column = Math.max(0, Math.min(columns - 1, Math.floor(column)));
  showProbe();
}

let drag = null;
for (const canvas of canvases) {
  canvas.onpointerdown = (event) => {
    canvas.onpointermove(event);
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.x, y: event.y, level: $("level").valueAsNumber, width: $("window").valueAsNumber };
  };
  canvas.onlostpointercapture = () => (drag = null);
  canvas.onpointermove = (event) => {
    const box = canvas.getBoundingClientRect();
    if (drag) setWindow(drag.level + (drag.width * (event.y - drag.y)) / 300, drag.width * 2 ** ((event.x - drag.x) / 150));
    else moveProbe((rows * (event.y - box.top)) / box.height, (columns * (event.x - box.left)) / box.width);
  };
  canvas.onkeydown = (event) => {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    moveProbe(probe.row + move[0], probe.column + move[1]);
  };
}
data.windows.forEach(([, values], i) => ($("presets").children[i].onclick = () => setWindow(...values)));
$("controls").onsubmit = (event) => event.preventDefault();
$("level").oninput = $("window").oninput = paintWindowed;
$("slice").oninput = showSlice;
setWindow(...data.windows[0][1]);
await showSlice();
addEventListener("resize", showCharts);
