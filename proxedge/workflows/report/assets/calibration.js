const TISSUE_COLOURS = ["third", "fourth", "faint"];

function draw() {
  const epsilon = { name: "ε", style: "dashed", colour: "ink", y: data.epsilon };
  const { curve, losses } = data;
  chart("losses", [{ style: "bars", colour: "first", x: counted(losses), y: losses }, epsilon], {
    xLabel: "Subjects, from the least missed",
    yLabel: "Miss rate",
    whole: true,
    tick: percent,
  });
  if (!curve) return;
  const x = curve.shift;
  const xLabel = data.shift_unit ? `Shift (${data.shift_unit})` : "Shift";
  const chosen = { name: "chosen", style: "dashed", colour: "faint", x: curve.chosen };
  const risks = [
    { name: "upper bound", colour: "second", x, y: curve.upper_bound },
    ...Object.entries(curve.tissue_bounds ?? {}).map(([name, y], i) => ({ name: `bound, ${name}`, colour: TISSUE_COLOURS[i % 3], x, y })),
    { name: "measured", colour: "first", x, y: curve.miss_rate },
  ];
  chart("risk", [...risks, epsilon, chosen], { xLabel, yLabel: "Miss rate", tick: percent });
  chart("length", [{ colour: "first", x, y: curve.mean_length }, chosen], {
    xLabel,
    yLabel: data.unit ? `Mean length (${data.unit})` : "Mean length",
  });
}

addEventListener("resize", draw);
draw();
document.body.dataset.ready = "";
