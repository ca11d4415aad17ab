// Panels of one size that show the same part of a case, each with its own layer over the tissue.

const MAX_SCALE = 16; // screen pixels to an image pixel
const IGNORED = "#808080";
const RAMP = ["#fde725", "#35b779", "#26828e", "#1b2a6b"]; // falls in lightness, so it needs no hue

// How layers are drawn, on every stage.
const look = { opacity: 0.45, hidden: new Set(), ownColours: false, bare: false };

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const colourOf = (value) => study.classes[value]?.[look.ownColours ? "own" : "colour"] ?? IGNORED;

// For each byte of a layer, its pixel inside a region and on the region's border.
function palettes(layer, onTissue) {
  const [inside, border] = [new Uint8ClampedArray(1024), new Uint8ClampedArray(1024)];
  const alpha = onTissue ? 255 * look.opacity : 255;
  for (let value = 0; value < 256; value++) {
    if (layer.kind === "disagreement") {
      const place = clamp((value / 127) * 1.25 - 0.25, 0, 1) * (RAMP.length - 1);
      const [from, to] = [Math.floor(place), Math.ceil(place)].map((stop) => channels(RAMP[stop]));
      const colour = from.map((level, c) => level + (to[c] - level) * (place % 1));
      for (const table of [inside, border]) table.set([...colour, value && 1.7 * alpha], 4 * value);
    } else if (!look.hidden.has(value) && !(onTissue && study.classes[value]?.background)) {
      const colour = channels(colourOf(value));
      inside.set([...colour, alpha], 4 * value);
      border.set([...colour.map((level) => (onTissue ? 0.8 * level : level)), 255], 4 * value);
    }
  }
  return [inside, border].map((table) => new Uint32Array(table.buffer));
}

function describe(layer, row) {
  const value = layer.values[row];
  if (layer.kind === "disagreement") return `${percent(value / 255)} dissent`;
  return value === ABSTAIN ? "ignored" : study.classes[value].name;
}

class Stage {
  panels = [];
  ground = document.createElement("canvas");
  faded = document.createElement("canvas");
  overlay = document.createElement("canvas");

  constructor(container) {
    this.container = container;
    new ResizeObserver(() => this.redraw()).observe(container);
  }

  show(data, layers) {
    if (data !== this.data) this.view = { x: data.shape[1] / 2, y: data.shape[0] / 2, zoom: 1 };
    this.data = data;
    this.panels = layers.map((layer) => {
      const canvas = element("canvas", { role: "img", ariaLabel: layer.name });
      const caption = element("figcaption", {}, element("b", { title: layer.name }, layer.name));
      const node = element("figure", { className: `panel ${layer.kind}` }, caption, canvas);
      return { layer, canvas, caption, node };
    });
    this.container.replaceChildren(...this.panels.map((panel) => panel.node));
    this.redraw();
    data.decoding?.then(() => this.redraw());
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
      if (this.size[0] && this.size[1]) this.draw();
      this.container.ariaBusy = Boolean(this.data?.tissue && !this.data.pictures.length);
    });
  }

  draw() {
    const { data, view, ground, faded, overlay } = this;
    const [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    const scale = this.scale * devicePixelRatio;
    const [left, top] = [width / 2 - view.x * scale, height / 2 - view.y * scale];
    const centres = (count, start) => Array.from({ length: count }, (_, i) => (i + 0.5 - start) / scale);
    const rows = rowsAt(data, centres(height, top), centres(width, left));

    const context = (canvas) => Object.assign(canvas, { width, height }).getContext("2d");
    const [below, between, above] = [ground, faded, overlay].map(context);
    const area = [left, top, data.shape[1] * scale, data.shape[0] * scale];
    const picture = data.pictures.find((each) => each.width >= area[2]) ?? data.pictures.at(-1);
    below.fillStyle = "#fff";
    below.fillRect(...area);
    if (picture) below.drawImage(picture, ...area);
    // Under a map the stain fades towards grey, or its pink and purple would pass for classes.
    between.drawImage(ground, 0, 0);
    between.globalCompositeOperation = "saturation";
    between.globalAlpha = Math.min(1, 1.7 * look.opacity);
    between.fillRect(...area);

    const pixels = above.createImageData(width, height);
    const visible = this.container.getBoundingClientRect();
    const seen = this.panels.filter(({ node }) => {
      const box = node.getBoundingClientRect();
      return box.bottom > visible.top - box.height && box.top < visible.bottom + box.height;
    });
    for (const { layer, canvas } of seen) {
      const target = context(canvas);
      const bare = !layer.values || (look.bare && data.tissue);
      target.drawImage(bare ? ground : faded, 0, 0);
      if (bare) continue;
      paint(new Uint32Array(pixels.data.buffer), rows, width, layer.values, palettes(layer, data.tissue));
      above.putImageData(pixels, 0, 0);
      target.drawImage(overlay, 0, 0);
      for (const polygon of layer.unclosed ?? []) {
        markUnclosed(target, polygon.map(([x, y]) => [left + x * scale, top + y * scale]), view.zoom < 4);
      }
    }
    this.ondraw?.();
  }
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
