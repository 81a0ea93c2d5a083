/** The mouse, touch and keys, as DICOM viewers have them. */
const SLIP = 6; // a press that moves fewer pixels than this is a click
const MOST_ZOOM = 32;
const REST_MS = 150;
const within = (value, low, high) => Math.max(low, Math.min(high, value));

let saving;
let resting;
/** The last voxel that was meant, and not just passed over. The mark returns there when the pointer
 * leaves for a button, or else every other plane would pass through the picture's edge. */
let rested = view.voxel;

/** Changes the view. It is kept in the browser's history, so that Back returns to it. */
function change(changes, { repaint = true, passing = false } = {}) {
  Object.assign(view, changes);
  showControls();
  if (repaint) showSlice();
  showProbe();
  clearTimeout(resting);
  if (passing) resting = setTimeout(() => (rested = view.voxel), REST_MS);
  else rested = view.voxel;
  clearTimeout(saving);
  saving = setTimeout(() => history.replaceState(view, ""), 100);
}

/** The voxel that lies so many steps along the plane's axes from the present one. */
function moved(steps) {
  const [plane, voxel] = [PLANES[view.plane], [...view.voxel]];
  for (const [way, step] of Object.entries(steps)) {
    const axis = plane[way];
    const sign = way === "down" ? Math.sign(plane.lines.at(-1) - plane.lines[0]) : 1;
    voxel[axis] = within(voxel[axis] + sign * step, 0, sides[axis] - 1);
  }
  return voxel;
}

/** The point under the pointer, as shares of a picture or a panel. */
function pointed(event, element) {
  const box = element.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}

function voxelAt([x, y]) {
  const [{ across, down, lines }, voxel] = [PLANES[view.plane], [...view.voxel]];
  voxel[across] = within(Math.floor(x * sides[across]), 0, sides[across] - 1);
  voxel[down] = lines[within(Math.floor(y * lines.length), 0, lines.length - 1)];
  return voxel;
}

/** The point `about` stays where it is. */
function zoomBy(factor, about = view.pinned ? pointOf(view.voxel) : view.centre) {
  const zoom = within(view.zoom * factor, 1, MOST_ZOOM);
  const centre = about.map((at, axis) => (zoom === 1 ? 0.5 : within(at + ((view.centre[axis] - at) * view.zoom) / zoom, 0, 1)));
  change({ zoom, centre }, { repaint: false });
}

function dragTo(event, canvas, drag) {
  const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
  if (drag.pans) {
    const box = canvas.getBoundingClientRect();
    const centre = [drag.centre[0] - x / box.width, drag.centre[1] - y / box.height];
    change({ centre: centre.map((at) => within(at, 0, 1)) }, { repaint: false });
  } else if (hasDisc()) {
    change({ voxel: voxelAt(pointed(event, canvas)), pinned: true, panel: canvas.id }, { repaint: false });
  } else if (event.pointerType !== "touch") {
    change({ level: drag.level + (drag.width * y) / 300, width: drag.width * 2 ** (x / 150) });
  }
}

let drag = null;
let isEntering = false;
let wheeled = 0;
for (const canvas of canvases) {
  const frame = canvas.parentNode;
  frame.onpointerdown = (event) => {
    frame.setPointerCapture(event.pointerId);
    drag = { ...view, x: event.clientX, y: event.clientY, pans: view.tool === "pan" || event.button > 0 || event.shiftKey };
  };
  frame.onpointermove = (event) => {
    if (drag) {
      drag.isDrag ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) >= SLIP;
      if (drag.isDrag) dragTo(event, canvas, drag);
    } else if (!view.pinned) {
      // A pointer that first shows well inside the panel was put there, as a pen is.
      const landed = isEntering && pointed(event, frame).every((at) => Math.abs(at - 0.5) < 0.35);
      change({ voxel: voxelAt(pointed(event, canvas)), panel: canvas.id }, { repaint: false, passing: !landed });
    }
    isEntering = false;
  };
  frame.onpointerenter = () => (isEntering = true);
  frame.onpointerleave = () => change({ voxel: rested }, { repaint: false });
  frame.onpointerup = (event) => {
    if (!drag || drag.isDrag || event.button > 0) return;
    const voxel = voxelAt(pointed({ clientX: drag.x, clientY: drag.y }, canvas));
    const pinned = !(view.pinned && `${voxel}` === `${view.voxel}`);
    change({ voxel, pinned, panel: canvas.id }, { repaint: false });
  };
  frame.onlostpointercapture = () => (drag = null);
  frame.oncontextmenu = (event) => event.preventDefault();
  frame.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      zoomBy(2 ** within(-event.deltaY / 200, -0.5, 0.5), pointed(event, canvas));
    } else if (sides[PLANES[view.plane].through] > 1) {
      event.preventDefault();
      wheeled += event.deltaMode ? 100 * event.deltaY : event.deltaY; // a touchpad sends many small steps
      if (Math.abs(wheeled) < 40) return;
      change({ voxel: moved({ through: Math.sign(wheeled) }) });
      wheeled = 0;
    }
  };
  canvas.onkeydown = (event) => {
    const steps = { ArrowUp: { down: -1 }, ArrowDown: { down: 1 }, ArrowLeft: { across: -1 }, ArrowRight: { across: 1 } }[event.key];
    if (!steps) return;
    event.preventDefault();
    change({ voxel: moved(steps), panel: canvas.id }, { repaint: false });
  };
}

addEventListener("keydown", (event) => {
  const box = $("panels").getBoundingClientRect();
  if (event.ctrlKey || event.metaKey || box.bottom < 0 || box.top > innerHeight) return;
  const through = { PageUp: -1, PageDown: 1 }[event.key];
  if (through && sides[PLANES[view.plane].through] > 1) {
    event.preventDefault();
    change({ voxel: moved({ through }) });
  }
  if (event.key === "Escape") change({ pinned: false }, { repaint: false });
  if (event.target.type === "number") return; // where + and - are signs
  if ("+=".includes(event.key)) zoomBy(1.5);
  if (event.key === "-") zoomBy(1 / 1.5);
});

data.windows.forEach(([, [level, width]], i) => ($("presets").children[i].onclick = () => change({ level, width })));
for (const button of document.querySelectorAll("[data-plane]")) {
  button.onclick = () => change({ plane: +button.dataset.plane, zoom: 1, centre: [0.5, 0.5] });
}
for (const button of document.querySelectorAll("[data-tool]")) {
  button.onclick = () => change({ tool: button.dataset.tool }, { repaint: false });
}
$("zoom-in").onclick = () => zoomBy(1.5);
$("zoom-out").onclick = () => zoomBy(1 / 1.5);
$("zoom-fit").onclick = () => zoomBy(0);
$("controls").onsubmit = (event) => event.preventDefault();
$("level").oninput = ({ target }) => Number.isNaN(target.valueAsNumber) || change({ level: target.valueAsNumber });
$("window").oninput = ({ target }) => target.valueAsNumber > 0 && change({ width: target.valueAsNumber });
$("diameter").oninput = ({ target }) => change({ diameter: target.valueAsNumber || 0 }, { repaint: false });
$("slice").oninput = ({ target }) => change({ voxel: view.voxel.with(PLANES[view.plane].through, target.valueAsNumber) });
