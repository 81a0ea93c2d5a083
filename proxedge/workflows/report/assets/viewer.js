/** What the panels show. They all follow one `view`. */
const canvases = [...document.querySelectorAll(".frame canvas")];
// A page may be written again with other content, and then the view in its history does not fit.
const content = JSON.stringify([data.shown, data.shape, data.pixel, data.windows, canvases.map(({ id }) => id)]);
const view = {
  content,
  plane: 0,
  voxel: sides.map((side) => side >> 1),
  zoom: 1,
  centre: [0.5, 0.5], // the point of the picture that lies in the middle of each panel
  level: data.windows[0][1][0],
  width: data.windows[0][1][1],
  tool: "window",
  diameter: data.discs[data.discs.length >> 1]?.diameter ?? 20,
  pinned: false,
  panel: "image",
  ...(history.state?.content === content && history.state),
};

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

const greys = () => [view.level - view.width / 2, view.level + view.width / 2];

function paintPanels() {
  const scales = {
    width: [HEAT, 0, data.widest],
    error: [SIGNED, -data.worst, data.worst],
    misses: [SIGNED, 1, -1, (side) => (side < 0 ? "truth below" : "truth above")],
  };
  for (const canvas of canvases) {
    paint(canvas, cut(canvas.id, PLANES[view.plane], view.voxel), ...(scales[canvas.id] ?? [GREY, ...greys()]));
  }
}

/** The picture's left, top, width and height, as shares of its panel, which has a slice's shape. */
function placement() {
  const [size, panel] = [PLANES[view.plane].size, PLANES[0].size];
  const gain = view.zoom * Math.min(panel[0] / size[0], panel[1] / size[1]);
  const [width, height] = [0, 1].map((axis) => (gain * size[axis]) / panel[axis]);
  return { left: 0.5 - view.centre[0] * width, top: 0.5 - view.centre[1] * height, width, height, gain };
}

const widestDisc = Math.max(rows, columns) * data.pixel[0];
const wantsDisc = () => view.tool === "disc" && view.plane === 0;
const hasDisc = () => wantsDisc() && view.diameter > 0 && view.diameter <= widestDisc;

/** Where a voxel lies in the picture, as shares of it. */
function pointOf(voxel) {
  const { across, down, lines } = PLANES[view.plane];
  const line = (lines.indexOf(voxel[down]) + lines.lastIndexOf(voxel[down]) + 1) / 2;
  return [(voxel[across] + 0.5) / sides[across], line / lines.length];
}

/** Where a voxel lies in a panel, as shares of it. */
function placeOf(voxel) {
  const [[x, y], box] = [pointOf(voxel), placement()];
  return [box.left + box.width * x, box.top + box.height * y];
}

function placePanels(marked) {
  const { gain, ...box } = placement();
  const [x, y] = placeOf(marked);
  const across = PLANES[0].size[0] / gain;
  const decade = 10 ** Math.floor(Math.log10(across / 3));
  const ruler = decade * [5, 2, 1].find((m) => m * decade <= across / 3);
  // A disc is round in pixels, so its ring has their shape.
  const ring = hasDisc() ? { width: `${(100 * view.diameter) / across}%`, aspectRatio: data.pixel.join(" / ") } : { width: "", aspectRatio: "" };
  for (const canvas of canvases) {
    const [, mark, bar] = canvas.parentNode.children;
    canvas.parentNode.style.aspectRatio = PLANES[0].size.join(" / ");
    for (const [side, share] of Object.entries(box)) canvas.style[side] = `${100 * share}%`;
    mark.className = `probe ${view.pinned ? "pinned" : ""}`;
    Object.assign(mark.style, { left: `${100 * x}%`, top: `${100 * y}%`, ...ring });
    bar.style.width = `${(100 * ruler) / across}%`;
    bar.textContent = `${number(ruler)} ${data.length_unit}`;
  }
}

/** A layer's values under the probe, one for each channel, to the digits that the page holds. */
function probed(name) {
  const layer = volume[view.voxel[0]][name];
  const { length, step } = layer;
  const unit = 10 ** Math.ceil(Math.log10(step));
  const values = [];
  for (let i = view.voxel[1] * columns + view.voxel[2]; i < length; i += rows * columns) {
    values.push(number(Math.round(layer[i] / unit) * unit, 4));
  }
  return listed(values);
}

const listed = (values) => (values.length > 1 ? `(${values.join(", ")})` : values[0]);
const sliceName = () => `Slice ${data.shown[view.voxel[0]] + 1} of ${data.count}`;

const unit = data.unit && ` ${data.unit}`;

/** A short text for beside the pointer, and a whole one. */
function pixelWords() {
  const [slice, [, row, column]] = [volume[view.voxel[0]], view.voxel];
  const side = slice.misses?.[row * columns + column];
  const verdict = side > 0.5 ? "above the interval" : side < -0.5 ? "below the interval" : "inside the interval";
  let short = probed("image") + unit;
  let words = `${sliceName()}, row ${row * data.stride}, column ${column * data.stride}: ${short}`;
  if (slice.lower) {
    const interval = `${probed("lower")} to ${probed("upper")}${unit}`;
    const standing = data.standings[Math.round(slice.counted?.[row * columns + column] ?? 0)];
    short += `\n${interval}\n${standing.label}`;
    words += `, with an interval from ${interval}. ${standing.words}`;
  } else words += ".";
  if (slice.truth) words += ` The truth is ${probed("truth")}${unit}${slice.misses ? `, ${verdict}` : ""}.`;
  return [short, words];
}

function discWords({ centre, means, lower, upper, standing }) {
  const exact = (x) => (data.unit ? x.toFixed(1).replace("-", "−") : number(x, 4));
  const at = [data.shown[centre[0]], centre[1] * data.stride, centre[2] * data.stride];
  const mean = `${!standing && data.stride > 1 ? "about " : ""}${listed(means.map(exact))}${unit}`;
  const words = `${sliceName()}, ${view.diameter} ${data.length_unit} disc at ${at} (slice, row and column from 0): the mean is ${mean}`;
  if (!standing) return [`Mean ${mean}\nno interval`, `${words}. No disc of this size was certified, so it has no interval.`];
  const interval = `${exact(lower)} to ${exact(upper)}${unit}`;
  return [`Mean ${mean}\n${interval}\n${standing.label}`, `${words}, with an interval from ${interval}. ${standing.words}`];
}

/** Beside the mark in the panel that was last pointed at, on whichever side has room. */
function showTip(text, marked) {
  const [tip, frame, [x, y]] = [$("tip"), $(view.panel).parentNode, placeOf(marked)];
  const gap = frame.querySelector(".probe").offsetWidth / 2 + 8;
  tip.textContent = text;
  tip.hidden = x < 0 || x > 1 || y < 0 || y > 1;
  const [box, parent] = [frame.getBoundingClientRect(), $("panels").getBoundingClientRect()];
  const [left, top] = [box.left + x * box.width, box.top + y * box.height];
  const fitsRight = left + gap + tip.offsetWidth < parent.right;
  const fitsBelow = top + tip.offsetHeight + 8 < innerHeight;
  tip.style.left = `${Math.max(0, (fitsRight ? left + gap : left - gap - tip.offsetWidth) - parent.left)}px`;
  tip.style.top = `${(fitsBelow ? top + 8 : top - 8 - tip.offsetHeight) - parent.top}px`;
}

function showProfile() {
  const [slice, [, row, column]] = [volume[view.voxel[0]], view.voxel];
  const colour = slice.image.length > rows * columns;
  const start = (colour * rows + row) * columns;
  const along = (name) => Array.from(slice[name].subarray(start, start + columns));
  const x = along("image").map((_, i) => i * data.stride);
  const marks = [
    slice.lower && { name: "interval", style: "band", colour: "first", x, y: along("upper"), base: along("lower") },
    slice.direct && !slice.lower && { name: "direct", colour: "faint", x, y: along("direct") },
    slice.truth && { name: "truth", colour: "second", x, y: along("truth") },
    { name: "image", colour: "first", x, y: along("image") },
    { style: "dashed", colour: "faint", x: column * data.stride },
  ];
  const yLabel = `Along this row${colour ? ", green" : ""}${unit && ` (${data.unit})`}`;
  chart("profile", marks.filter(Boolean), { xLabel: "Column", yLabel, whole: true, span: greys() });
}

function showProbe() {
  const disc = hasDisc() && discNear(view.voxel, view.diameter);
  const marked = disc ? disc.centre : view.voxel;
  const advice = `Give a diameter above 0, and up to ${number(widestDisc, 4)} ${data.length_unit}.`;
  const [short, words] = disc ? discWords(disc) : wantsDisc() ? [advice, advice] : pixelWords();
  for (const { id } of canvases) $(`value-${id}`).value = id === "misses" ? "" : probed(id) + unit;
  $("readout").textContent = words + (view.tool === "disc" && view.plane ? ` Discs lie in the ${data.planes[0].toLowerCase()} plane.` : "");
  placePanels(marked);
  showTip(short, marked);
  showProfile();
}

function showControls() {
  const { through } = PLANES[view.plane];
  const at = view.voxel[through];
  const place = through ? `${through === 1 ? "row" : "column"} ${at * data.stride}` : `slice ${data.shown[at] + 1} of ${data.count}`;
  Object.assign($("slice"), { max: sides[through] - 1, value: at });
  $("number").value = place.replace("slice ", "");
  $("where").textContent = `${data.planes[view.plane]}, ${place} · level ${number(view.level, 4)}, window ${number(view.width, 4)} · zoom ${number(view.zoom, 2)}×`;
  for (const [id, value] of [["level", view.level], ["window", view.width], ["diameter", view.diameter]]) {
    if (document.activeElement !== $(id)) $(id).value = +value.toPrecision(4);
  }
  $("panels").className = `columns-${canvases.length} ${view.tool}`;
  $("diameter").parentNode.hidden = view.tool !== "disc";
  for (const button of document.querySelectorAll("[data-plane], [data-tool]")) {
    button.ariaPressed = button.dataset.plane === `${view.plane}` || button.dataset.tool === view.tool;
  }
}
