// Panels of one size that show the same part of a case, each with its own layer over the tissue.

const MAX_SCALE = 16; // screen pixels to an image pixel
const SCALE_BAR = 70; // screen pixels, at most

class Stage {
  panels = [];
  ground = document.createElement("canvas");
  faded = document.createElement("canvas");
  overlay = document.createElement("canvas");
  tiles = new Tiles(() => this.redraw());

  constructor(container) {
    this.container = container;
    new ResizeObserver(() => this.level()).observe(container);
  }

  show(data, layers) {
    if (data !== this.data) this.view = { x: data.shape[1] / 2, y: data.shape[0] / 2, zoom: 1 };
    this.data = data;
    this.panels = layers.map((layer) => new Panel(layer, data.tissue));
    this.container.replaceChildren(...this.panels.map((panel) => panel.node));
    this.container.style.setProperty("--panels", layers.length);
    this.level();
    data.decoding?.then(() => this.redraw());
  }

  // Give every caption the height of the tallest, and every legend likewise.
  level() {
    const { style } = this.container;
    for (const part of ["caption", "key"]) {
      style.removeProperty(`--${part}`);
      const heights = this.panels.map((panel) => panel[part].getBoundingClientRect().height);
      style.setProperty(`--${part}`, `${Math.ceil(Math.max(0, ...heights))}px`);
    }
    this.redraw();
  }

  get size() {
    const canvas = this.panels[0]?.canvas;
    return [canvas?.clientWidth, canvas?.clientHeight];
  }

  get fitted() {
    const [width, height] = this.size;
    return Math.min(width / this.data.shape[1], height / this.data.shape[0]);
  }

  get scale() {
    return this.fitted * this.view.zoom;
  }

  // The image's coordinates at an offset from a panel's centre.
  toImage(dx, dy) {
    return [this.view.x + dx / this.scale, this.view.y + dy / this.scale];
  }

  zoom(factor, dx = 0, dy = 0) {
    if (!this.size[0]) return;
    const [x, y] = this.toImage(dx, dy);
    this.view.zoom = clamp(this.view.zoom * factor, 1, Math.max(2, MAX_SCALE / this.fitted));
    Object.assign(this.view, { x, y });
    this.pan(dx, dy);
  }

  pan(dx, dy) {
    if (!this.size[0]) return;
    const [x, y] = this.toImage(-dx, -dy);
    const within = (centre, side, panel) => {
      const margin = Math.min(side, panel / this.scale) / 2;
      return clamp(centre, margin, side - margin);
    };
    this.view.x = within(x, this.data.shape[1], this.size[0]);
    this.view.y = within(y, this.data.shape[0], this.size[1]);
    this.redraw();
  }

  redraw() {
    this.container.ariaBusy = true;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => {
      this.tiles.begin();
      if (this.size[0] && this.size[1]) this.draw();
      this.container.ariaBusy = Boolean(!this.container.firstChild || this.data?.decoding || this.tiles.busy);
    });
  }

  // Tiles of a source whose own copy is `width` across, if the screen shows more than that has.
  finer(source, width, scale, part, read) {
    const level = Math.max(0, Math.round(-Math.log2(scale)));
    return source && width * 2 ** level < this.data.shape[1] ? this.tiles.cover(source, level, part, this.data.shape, read) : [];
  }

  // A layer's value at one pixel: undefined outside the image, and null until it is known exactly.
  valueAt({ sheet, table }, x, y) {
    const tiles = this.finer(sheet.tiles, sheet.grid[1], 1, [y, x, y, x], readMapTile);
    const found = lookUp([sheet, ...tiles], [y], [x]);
    const top = tiles.at(-1) ?? sheet;
    return sheet.tiles && top.grid[1] < top.box[3] ? null : found.table(table)[found.rows[0]];
  }

  draw() {
    const { data, view, ground, faded, overlay } = this;
    const [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    const scale = this.scale * devicePixelRatio;
    const [left, top] = [width / 2 - view.x * scale, height / 2 - view.y * scale];
    const centres = (count, start) => Array.from({ length: count }, (_, i) => (i + 0.5 - start) / scale);
    const [ys, xs] = [centres(height, top), centres(width, left)];
    const part = [ys[0], xs[0], ys.at(-1), xs.at(-1)];

    const context = (canvas) => Object.assign(canvas, { width, height }).getContext("2d");
    const [below, between, above] = [ground, faded, overlay].map(context);
    const area = [left, top, data.shape[1] * scale, data.shape[0] * scale];
    const picture = data.pictures.find((each) => each.width >= area[2]) ?? data.pictures.at(-1);
    below.fillStyle = "#fff";
    below.fillRect(...area);
    below.globalCompositeOperation = "source-atop"; // a tile may reach past the image's edge
    if (picture) below.drawImage(picture, ...area);
    const source = !data.decoding && data.tiles;
    for (const { picture, box } of this.finer(source, data.pictures.at(-1)?.width ?? 0, scale, part, readTissueTile)) {
      // On whole pixels, or seams would show.
      const [x, right] = [box[1], box[1] + box[3]].map((at) => Math.round(left + at * scale));
      const [y, bottom] = [box[0], box[0] + box[2]].map((at) => Math.round(top + at * scale));
      below.drawImage(picture, x, y, right - x, bottom - y);
    }
    // Under a map the stain fades towards grey, or its pink and purple would pass for classes.
    between.drawImage(ground, 0, 0);
    between.globalCompositeOperation = "saturation";
    between.globalAlpha = Math.min(1, 1.7 * look.opacity);
    between.fillRect(...area);

    const [pixels, found] = [above.createImageData(width, height), new Map()];
    const bar = scaleBar(this.scale, data.mpp);
    for (const panel of this.panelsInSight) {
      const { layer, layer: { sheet } } = panel;
      const target = context(panel.canvas);
      const bare = !sheet || (look.bare && data.tissue);
      panel.showScale(bar);
      target.drawImage(bare ? ground : faded, 0, 0);
      if (bare) continue;
      if (!found.has(sheet)) found.set(sheet, lookUp([sheet, ...this.finer(sheet.tiles, sheet.grid[1], scale, part, readMapTile)], ys, xs));
      const { rows, table } = found.get(sheet);
      paint(new Uint32Array(pixels.data.buffer), rows, width, table(layer.table), palettes(layer, data.tissue));
      above.putImageData(pixels, 0, 0);
      target.drawImage(overlay, 0, 0);
      for (const polygon of layer.unclosed ?? []) {
        markUnclosed(target, polygon.map(([x, y]) => [left + x * scale, top + y * scale]), view.zoom < 4);
      }
    }
    this.ondraw?.();
  }

  get panelsInSight() {
    const visible = this.container.getBoundingClientRect();
    return this.panels.filter(({ node }) => {
      const box = node.getBoundingClientRect();
      return box.bottom > visible.top - box.height && box.top < visible.bottom + box.height;
    });
  }
}

// The longest round length that fits: in microns if the image's scale is known, or else in pixels.
function scaleBar(scale, mpp) {
  const most = (SCALE_BAR / scale) * (mpp ?? 1);
  const power = 10 ** Math.floor(Math.log10(most));
  const length = Number(([5, 2, 1].find((digit) => digit * power <= most) * power).toPrecision(1));
  const label = !mpp ? `${length} px` : length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
  return { label, width: (SCALE_BAR * length) / most };
}

function paint(pixels, rows, width, values, [inside, border]) {
  const differs = (i, row) =>
    i >= 0 && i < rows.length && rows[i] !== row && rows[i] >= 0 && values[rows[i]] !== values[row];
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i];
    if (row < 0) {
      pixels[i] = 0;
      continue;
    }
    const onBorder =
      (differs(i - 1, row) && i % width > 0) ||
      (differs(i + 1, row) && (i + 1) % width > 0) ||
      differs(i - width, row) ||
      differs(i + width, row);
    pixels[i] = (onBorder ? border : inside)[values[row]];
  }
}

// A dashed box, and from afar a trace too, since the real stroke is then thinner than a pixel.
function markUnclosed(context, points, traced) {
  const unit = devicePixelRatio;
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, top] = [Math.min(...xs) - 6 * unit, Math.min(...ys) - 6 * unit];
  const [box, trace] = [new Path2D(), new Path2D()];
  box.rect(left, top, Math.max(...xs) + 6 * unit - left, Math.max(...ys) + 6 * unit - top);
  if (traced) for (const point of [...points, points[0]]) trace.lineTo(...point);
  for (const [strokeStyle, width, dashes] of [["#fff", 3, []], ["#000", 1.25, [5 * unit, 3 * unit]]]) {
    Object.assign(context, { strokeStyle, lineWidth: width * unit, lineJoin: "round" });
    context.setLineDash([]);
    context.stroke(trace);
    context.setLineDash(dashes);
    context.stroke(box);
  }
}
