// The mouse and fingers on a stage: dragging, pinching, the wheel, and naming what is pointed at.

class Pointer {
  at = null; // the offset from a panel's centre
  pressed = new Map(); // likewise, for each finger or button that is down

  constructor(stage) {
    this.stage = stage;
  }

  listen(canvas) {
    const { stage, pressed } = this;
    const offset = (event) => {
      const box = canvas.getBoundingClientRect();
      return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
    };
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      pressed.set(event.pointerId, offset(event));
      this.point(offset(event));
    };
    canvas.onlostpointercapture = (event) => pressed.delete(event.pointerId);
    canvas.onpointermove = (event) => {
      if (pressed.has(event.pointerId)) this.drag(event.pointerId, offset(event));
      this.point(offset(event));
    };
    canvas.onpointerleave = (event) => event.pointerType === "touch" || this.point(null);
    canvas.onwheel = (event) => {
      // Where some panels are out of sight, the wheel alone must reach them.
      if (stage.container.classList.contains("scrolls") && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const pinch = event.ctrlKey && Math.abs(event.deltaY) < 50; // on a touchpad
      stage.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.1 : pinch ? 0.01 : 0.003)), ...offset(event));
    };
  }

  drag(id, now) {
    const { stage, pressed } = this;
    const [last, other] = [pressed.get(id), [...pressed].find(([each]) => each !== id)?.[1]];
    pressed.set(id, now);
    if (!other) return stage.pan(now[0] - last[0], now[1] - last[1]);
    const apart = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    stage.zoom(apart(now) / apart(last), ...other);
  }

  // Mark one point in every panel, and name what each layer has there. Every drawing repeats it.
  point(at = this.at) {
    const { stage } = this;
    this.at = at;
    if (!stage.panels.length) return;
    const [x, y] = at ? stage.toImage(...at).map(Math.floor) : [-1, -1];
    const inside = x >= 0 && y >= 0 && x < stage.data.shape[1] && y < stage.data.shape[0];
    const [width, height] = stage.size;
    for (const { layer, cursor, readout } of stage.panels) {
      cursor.hidden = !inside;
      readout.textContent = inside ? this.words(layer, x, y) : "";
      if (inside) Object.assign(cursor.style, { left: `${width / 2 + at[0]}px`, top: `${height / 2 + at[1]}px` });
    }
    if (stage.tiles.busy) stage.container.ariaBusy = true;
  }

  words(layer, x, y) {
    if (!layer.sheet) return `x ${x}, y ${y}`;
    const value = this.stage.valueAt(layer, x + 0.5, y + 0.5);
    if (value === null) return "…";
    const sampled = !server && layer.sheet.grid[1] < this.stage.data.shape[1];
    return `${describe(layer, value)}${sampled ? ", nearby" : ""}`;
  }
}
