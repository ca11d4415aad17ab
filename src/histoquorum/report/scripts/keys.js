// The viewer's keys. templates/viewer/dialog.html lists them for the reader.

const PAN_STEP = 60;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function actionFor(event, viewer) {
  const { stage } = viewer;
  const [key, arrow] = [event.key.toLowerCase(), ARROWS[event.key]];
  if (event.target.matches("[type=text]")) return ["enter", "escape"].includes(key) && (() => viewer.dialog.focus());
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return null;
  if (arrow && event.target.matches("[type=range]:focus-visible")) return null;
  if (arrow && event.shiftKey) return () => stage.pan(...arrow.map((sign) => sign * PAN_STEP));
  const looking = {
    arrowleft: () => viewer.step(-1),
    arrowright: () => viewer.step(1),
    p: () => viewer.step(-1),
    n: () => viewer.step(1),
    home: () => viewer.step(-Infinity),
    end: () => viewer.step(Infinity),
    arrowup: () => viewer.chooseNext(-1),
    arrowdown: () => viewer.chooseNext(1),
    e: () => viewer.enlarge(viewer.enlarged ? null : layerKey(viewer.chosenLayer ?? viewer.shownLayers[0] ?? {})),
    "+": () => stage.zoom(2),
    "=": () => stage.zoom(2),
    "-": () => stage.zoom(0.5),
    0: () => stage.zoom(0),
    t: () => {
      look.bare = !look.bare;
      stage.redraw();
    },
    escape: viewer.enlarged && (() => viewer.enlarge(null)),
  };
  // A key that is held down must not decide again and again.
  if (looking[key] || !decisions || event.repeat) return looking[key];
  const digit = event.code.match(/^Digit([1-9])$/)?.[1]; // by its place, since Shift changes its sign
  if (digit) return () => viewer.decide(viewer.maps[digit - 1], event.shiftKey ? "exclude" : "pick");
  return {
    k: () => viewer.decide(viewer.chosenLayer, "pick"),
    x: () => viewer.decide(viewer.chosenLayer, "exclude"),
    z: () => viewer.undo(),
    s: () => viewer.dialog.querySelector(".save").click(),
  }[key];
}

function listenForKeys(viewer) {
  addEventListener("keydown", (event) => {
    const action = viewer.dialog.open && actionFor(event, viewer);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
