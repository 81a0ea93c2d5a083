const COLOURS = ["first", "second", "third", "fourth"];
const STYLES = ["line", "dashed", "dashed dotted"];

/** Curves differ in their dashes too, so that they can be told apart on paper. */
function lookOf(column, index) {
  if (data.phantom) return { colour: COLOURS[index], style: STYLES[index] };
  const series = +column.name.match(/\d+/)[0] - 1;
  return { colour: COLOURS[series], style: STYLES[+column.name.endsWith("direct")] };
}

/** `curveOf` gives a column's frequencies, its estimates at them, and a factor for those. */
function curves(id, curveOf, options) {
  const marks = data.columns.flatMap((column, index) => {
    const [x, { value, error }, factor = 1] = curveOf(column);
    const shifted = (errors) => value.map((y, i) => factor * Math.max(0, y + errors * error[i]));
    const look = lookOf(column, index);
    return [
      { ...look, style: "band", x, y: shifted(2), base: shifted(-2) },
      { ...look, name: column.name, x, y: shifted(0) },
    ];
  });
  chart(id, marks, { xLabel: "Frequency (per mm)", ...options });
}

function draw() {
  const relative = { span: [0, 1.1] };
  curves("nps", ({ nps }) => [nps.frequencies_per_mm, nps.power], { yLabel: "HU² mm²" });
  curves("texture", ({ nps }) => [nps.frequencies_per_mm, nps.power, 1 / Math.max(...nps.power.value)], { yLabel: "Share", ...relative });
  for (const { id, dataset } of document.querySelectorAll("[data-insert]")) {
    const { insert } = dataset;
    const yLabel = `At ${data.phantom.inserts_hu[insert]} HU`;
    curves(id, ({ ttf }) => [ttf[insert].frequencies_per_mm, ttf[insert].transfer], { yLabel, ...relative });
  }
}

addEventListener("resize", draw);
draw();
document.body.dataset.ready = "";
