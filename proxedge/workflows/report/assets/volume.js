/** The page's volume, and the three planes through it. A voxel is [slice, row, column]. */
const [rows, columns] = data.shape;
const sides = [data.shown.length, rows, columns];

/** The inverse of `packed` in slices.py. */
async function unpacked({ bytes, low, step, shape }) {
  const text = atob(bytes);
  const deflated = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float32Array(planes.length / 2);
  for (let i = 0, code = 0; i < values.length; i++) {
    code = (code + planes[i] + 256 * planes[values.length + i]) & 0xffff;
    values[i] = low + step * code;
  }
  return Object.assign(values, { shape, step });
}

async function unpackedLayers(layers) {
  const names = Object.keys(layers);
  const values = await Promise.all(Object.values(layers).map(unpacked));
  return Object.fromEntries(names.map((name, i) => [name, values[i]]));
}

/** `a − b`, averaged over the channels. */
function difference(a, b) {
  const values = new Float32Array(rows * columns);
  const channels = a.length / values.length;
  for (let i = 0; i < a.length; i++) values[i % values.length] += (a[i] - b[i]) / channels;
  return Object.assign(values, { shape: data.shape, step: Math.max(a.step, b.step) });
}

const volume = await Promise.all(data.slices.map(unpackedLayers));
const discMaps = await Promise.all(data.disc_maps.map((each) => Promise.all(each.map(unpackedLayers))));
for (const slice of volume) {
  if (slice.lower) slice.width = difference(slice.upper, slice.lower);
  if (slice.truth) slice.error = difference(slice.image, slice.truth);
}

/** In the other planes, the slice of each line of the picture, highest first, and their extent. */
const stacked = (() => {
  const [low, high] = [Math.min(...data.heights), Math.max(...data.heights)];
  const step = (high - low) / Math.max(1, sides[0] - 1) || data.pixel[0];
  const gaps = data.heights.slice(1).map((height, i) => Math.abs(height - data.heights[i]));
  const lines = sides[0] * (gaps.every((gap) => Math.abs(gap - step) < 0.01 * step) ? 1 : 4);
  const extent = high - low + step;
  const slices = Array.from({ length: lines }, (_, line) => {
    const apart = data.heights.map((height) => Math.abs(high + step / 2 - ((line + 0.5) * extent) / lines - height));
    return apart.indexOf(Math.min(...apart));
  });
  return { slices, extent };
})();

/** For each plane: the axes of a voxel that run through, down and across its picture, which index
 * each line of the picture has, and the picture's true width and height. */
const PLANES = [
  { through: 0, down: 1, across: 2, lines: [...Array(rows).keys()], size: [columns * data.pixel[0], rows * data.pixel[1]] },
  { through: 1, down: 0, across: 2, lines: stacked.slices, size: [columns * data.pixel[0], stacked.extent] },
  { through: 2, down: 0, across: 1, lines: stacked.slices, size: [rows * data.pixel[1], stacked.extent] },
];

/** One layer's picture in a plane through a voxel, channel after channel. */
function cut(name, plane, voxel) {
  if (plane.through === 0) return volume[voxel[0]][name];
  const [width, height] = [sides[plane.across], plane.lines.length];
  const channels = volume[0][name].length / (rows * columns);
  const values = new Float32Array(channels * height * width);
  const [first, step] = plane.through === 1 ? [voxel[1] * columns, 1] : [voxel[2], columns];
  for (let c = 0, i = 0; c < channels; c++) {
    for (const slice of plane.lines) {
      const source = volume[slice][name];
      for (let x = 0; x < width; x++) values[i++] = source[c * rows * columns + first + x * step];
    }
  }
  return Object.assign(values, { shape: [height, width] });
}

/** The share of a pixel that lies in a disc, as `disc_weights` in discs.py counts it. */
function shareIn(radius, down, across) {
  const apart = Math.hypot(down, across) - radius;
  if (Math.abs(apart) > Math.SQRT1_2) return +(apart < 0);
  const points = [-7, -5, -3, -1, 1, 3, 5, 7].map((sixteenths) => sixteenths / 16);
  return points.flatMap((y) => points.filter((x) => Math.hypot(down + y, across + x) <= radius)).length / 64;
}

/** Each channel's mean of the page's own pixels, for a size of disc that was not certified. */
function plainMeans([slice, row, column], diameter) {
  const [{ image }, radius] = [volume[slice], Math.max(diameter / 2 / data.pixel[0], 0.1)];
  const [sums, reach] = [Array(image.length / (rows * columns)).fill(0), Math.ceil(radius)];
  let area = 0;
  for (let r = Math.max(0, row - reach); r <= Math.min(rows - 1, row + reach); r++) {
    for (let c = Math.max(0, column - reach); c <= Math.min(columns - 1, column + reach); c++) {
      const share = shareIn(radius, r - row, c - column);
      for (const channel of sums.keys()) sums[channel] += share * image[(channel * rows + r) * columns + c];
      area += share;
    }
  }
  return sums.map((sum) => sum / area);
}

/** The disc nearest to a voxel: its centre, its means and, if its size was certified, its interval. */
function discNear(voxel, diameter) {
  const which = data.discs.findIndex((disc) => disc.diameter === diameter);
  if (which < 0) return { centre: voxel, means: plainMeans(voxel, diameter) };
  const [{ spacing, standings }, maps] = [data.discs[which], discMaps[voxel[0]][which]];
  const [row, column] = [1, 2].map((axis) => Math.min(Math.round(voxel[axis] / spacing), maps.value.shape[axis - 1] - 1));
  const [mean, lower, upper, place] = ["value", "lower", "upper", "place"].map((name) => maps[name][row * maps.value.shape[1] + column]);
  return { centre: [voxel[0], row * spacing, column * spacing], means: [mean], lower, upper, standing: standings[Math.round(place)] };
}
