/** The charts of the present slice, and the start. */
function showFit(index) {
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

function showRun(index) {
  const { words, ...series } = data.runs[data.shown.indexOf(index)];
  $("run-words").textContent = words;
  for (const [id, yLabel] of [["convergence", "Relative change"], ["objective", "Objective"]]) {
    if (!series[id]) continue;
    const options = { xLabel: "Step", yLabel, whole: true, log: id === "convergence" };
    chart(id, [{ colour: "first", ...series[id] }], options);
  }
}

function showSlice() {
  const [slice, index] = [volume[view.voxel[0]], data.shown[view.voxel[0]]];
  paintPanels();
  if (slice.residual) paint($("residual"), slice.residual, SIGNED, -4, 4, (times) => `${number(times)} × RMS`);
  if (data.fit) showFit(index);
  if (data.runs) showRun(index);
  document.body.dataset.ready = index;
}

for (const event of ["resize", "pageshow"]) addEventListener(event, () => change({}));
change({});
