// The viewer: one case at a time, with linked zoom and pan.

const MIN_PANEL = { width: 205, height: 190 };
const MIN_PICTURE = 120; // its height
const PANEL_TRIM = 52; // about the height of a caption and a legend
// The masks and the disagreement come before a crowd of raters would push them out of sight.
const KINDS = ["tissue", "prediction", "reference", "errors", "uncertainty", "disagreement", "consensus", "rater"];

const inOrder = (layers) => layers.toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));

function scoresOf({ agreement, kappa, accuracy, mean_iou, uncertainty }) {
  if (Number.isFinite(agreement)) return `agreement ${percent(agreement, 1)}, Fleiss' kappa ${score(kappa)}`;
  if (Number.isFinite(accuracy)) return `accuracy ${percent(accuracy, 1)}, mean IoU ${percent(mean_iou, 1)}`;
  return Number.isFinite(uncertainty) ? `uncertainty ${percent(uncertainty, 1)}` : "";
}

class Viewer {
  dialog = byId("viewer");
  stage = new Stage(byId("panels"));
  pointer = new Pointer(this.stage);
  hiddenLayers = new Set();
  enlarged = null; // the key of the one layer shown, if any
  chosen = null; // the key of the layer that the keyboard acts on
  order = []; // the cases that next and previous go through

  constructor() {
    const { stage, dialog } = this;
    const change = (id, apply) =>
      byId(id)?.addEventListener("input", ({ target }) => {
        apply(target);
        for (const panel of stage.panels) panel.showKey();
        stage.level();
      });
    change("opacity", (input) => Object.assign(look, { opacity: input.value / 100, bare: false }));
    change("legend", (input) => look.hidden[input.checked ? "delete" : "add"](Number(input.value)));
    change("own-colours", (input) => {
      look.ownColours = input.checked;
      for (const box of byId("legend").querySelectorAll("input")) box.nextElementSibling.style.background = colourOf(box.value);
    });
    const buttons = {
      close: () => dialog.close(),
      previous: () => this.step(-1),
      next: () => this.step(1),
      "zoom-in": () => stage.zoom(2),
      "zoom-out": () => stage.zoom(0.5),
      fit: () => stage.zoom(0),
      undo: () => this.undo(),
      details: ({ target }) => (target.ariaPressed = target.ariaPressed === "false"),
    };
    for (const [id, action] of Object.entries(buttons)) byId(id)?.addEventListener("click", action);
    byId("opacity").onpointerup = () => setTimeout(() => dialog.focus()); // or it would keep the arrow keys
    new ResizeObserver(() => this.arrange()).observe(stage.container);
    stage.container.onscroll = () => stage.redraw();
    stage.ondraw = () => {
      this.pointer.point();
      stage.container.classList.toggle("zoomed", stage.view.zoom > 1);
      byId("zoom").textContent = percent(stage.scale, stage.scale < 0.1 ? 1 : 0);
      byId("detail").textContent = this.detail();
      notify("tiles", notices.has("server") || notices.has("stale") ? null : stage.tiles.fault);
    };
    decisions?.addEventListener("change", () => this.mark());
  }

  async open(entry) {
    this.entry = entry;
    if (!this.dialog.open) this.dialog.showModal();
    const place = this.order.indexOf(entry);
    byId("position").textContent = `${place + 1} of ${this.order.length.toLocaleString("en")}`;
    byId("previous").ariaDisabled = place === 0;
    byId("next").ariaDisabled = place === this.order.length - 1;
    // Until the case arrives, nothing of the last one may stand under the new name.
    this.fill({ layers: [] });
    this.stage.container.ariaBusy = true;
    this.dialog.focus();
    Object.assign(byId("case-name"), { textContent: entry.name, title: entry.name });
    byId("case-scores").textContent = scoresOf(entry);
    this.onopen?.(entry);

    const data = await loadCase(entry.index).catch((error) => ({ error, layers: [] }));
    if (this.entry !== entry) return;
    this.fill(data);
    await data.decoding;
    if (this.entry === entry && this.order[place + 1]) loadCase(this.order[place + 1].index).catch(() => {});
  }

  fill(data) {
    const { stage } = this;
    this.data = data;
    const why = data.why ?? (study.reference && `The reference is ${study.reference}.`);
    Object.assign(byId("why"), { textContent: why, hidden: !why });
    byId("case-findings").replaceChildren(
      ...(data.findings ?? []).map(({ rater, message }) => element("li", {}, rater && element("b", {}, `${rater}. `), message)),
    );
    byId("layers").replaceChildren(...inOrder(data.layers).map((layer) => this.layerSwitch(layer)));
    if (data.layers.length) return this.layOut();
    cancelAnimationFrame(stage.frame);
    stage.panels = [];
    stage.container.replaceChildren();
    byId("detail").textContent = "";
    if (!data.error) return;
    const { message, picture } = data.error;
    // Unlike a case's own files, that picture's name does not change with its content.
    const src = picture && staleness !== "stale" && `${picture.toWellFormed().split("/").map(encodeURIComponent).join("/")}?${study.run}`;
    const shown = src && element("img", { src, alt: "", onerror: ({ target }) => target.remove() });
    stage.container.append(element("div", { className: "instead" }, element("p", { className: "warning" }, message), shown));
    stage.container.ariaBusy = false;
  }

  step(by) {
    const entry = this.order[clamp(this.order.indexOf(this.entry) + by, 0, this.order.length - 1)];
    if (entry !== this.entry) this.open(entry);
  }

  // It goes to the case that it changes, so that nothing changes out of sight.
  undo() {
    const entry = caseNamed.get(decisions.undo());
    if (entry && entry !== this.entry) location.hash = caseLink(entry.name);
  }

  get maps() {
    return this.data.layers.filter((layer) => layer.kind === "rater");
  }

  get shownLayers() {
    const all = inOrder(this.data.layers);
    const shown = all.filter((layer) => !this.hiddenLayers.has(layerKey(layer)));
    return shown.length ? shown : all;
  }

  get chosenLayer() {
    return this.stage.panels.find(({ layer }) => layerKey(layer) === this.chosen)?.layer;
  }

  decide(layer, verdict) {
    if (layer?.kind !== "rater" || !decisions) return;
    this.choose(layer);
    decisions.toggle(this.entry.name, layer.name, verdict);
  }

  choose(layer) {
    this.chosen = layerKey(layer);
    if (this.enlarged && this.enlarged !== this.chosen) return this.enlarge(this.chosen);
    this.mark();
    this.stage.container.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  // The first step goes to the first map that can be decided on.
  chooseNext(by) {
    const layers = this.shownLayers;
    if (!layers.length) return;
    const place = layers.indexOf(this.chosenLayer);
    const first = (decisions && layers.find((layer) => layer.kind === "rater")) || layers[0];
    this.choose(place < 0 ? first : layers.at((place + by) % layers.length));
  }

  enlarge(key) {
    this.enlarged = key;
    this.chosen = key ?? this.chosen;
    if (this.data.layers.length) this.layOut();
  }

  layerSwitch(layer) {
    const key = layerKey(layer);
    const onchange = ({ target }) => {
      this.hiddenLayers[target.checked ? "delete" : "add"](key);
      this.enlarge(null);
    };
    const box = element("input", { type: "checkbox", checked: !this.hiddenLayers.has(key), onchange });
    return element("label", {}, box, layer.name);
  }

  layOut() {
    const { stage, maps } = this;
    if (stage.container.contains(document.activeElement)) this.dialog.focus();
    const alone = this.data.layers.filter((layer) => layerKey(layer) === this.enlarged);
    stage.show(this.data, alone.length ? alone : this.shownLayers);
    for (const panel of stage.panels) {
      const { layer, canvas } = panel;
      const digit = maps.indexOf(layer) + 1;
      if (digit && decisions) panel.offerVerdicts(digit <= 9 && digit, (verdict) => this.decide(layer, verdict));
      this.pointer.listen(canvas);
      canvas.ondblclick = () => this.enlarge(this.enlarged === layerKey(layer) ? null : layerKey(layer));
    }
    this.arrange();
    this.mark();
  }

  // The grid in which the image is largest; it scrolls rather than make panels too small.
  arrange() {
    const { container, panels, data } = this.stage;
    if (!panels.length || !this.dialog.open) return;
    const [width, height] = [container.offsetWidth, container.offsetHeight];
    const most = clamp(Math.floor(width / MIN_PANEL.width), 1, panels.length);
    const grids = Array.from({ length: most }, (_, i) => {
      const tall = height / Math.ceil(panels.length / (i + 1));
      const scale = Math.min(width / (i + 1) / data.shape[1], (tall - PANEL_TRIM) / data.shape[0]);
      return { columns: i + 1, scale, fits: tall >= MIN_PANEL.height || panels.length === i + 1 };
    });
    const best = grids.filter((grid) => grid.fits).sort((a, b) => b.scale - a.scale)[0];
    const picture = clamp(((width / most) * data.shape[0]) / data.shape[1], MIN_PICTURE, 0.6 * height);
    const apply = (grid) => {
      container.style.gridTemplateColumns = `repeat(${grid?.columns ?? most}, minmax(0, 1fr))`;
      container.style.gridAutoRows = grid ? "minmax(0, 1fr)" : `calc(${Math.round(picture)}px + var(--caption) + var(--key))`;
      this.stage.level();
    };
    apply(best);
    if (best && this.stage.size[1] < MIN_PICTURE) apply(null); // long names have taken the room
    const scrolls = container.scrollHeight > container.clientHeight;
    container.classList.toggle("scrolls", scrolls);
    byId("wheel").textContent = scrolls ? "Ctrl and the wheel" : "the wheel";
    this.stage.pan(0, 0);
  }

  mark() {
    if (!this.stage.panels.length) return;
    const [rows, applied] = decisions ? [decisions.on(this.entry.name), decisions.appliedTo(this.entry.name)] : [[], []];
    const noneLeft = this.maps.every((layer) => rows.some((row) => row.rater === layer.name && row.decision === "exclude"));
    for (const panel of this.stage.panels) {
      panel.mark(rows, applied, noneLeft);
      panel.node.ariaCurrent = layerKey(panel.layer) === this.chosen || null;
    }
  }

  // Says so wherever the viewer has less than the files have.
  detail() {
    const { shape, mpp, layers, pictures, tissue } = this.stage.data;
    const widthOf = (wanted) => Math.min(...layers.filter((layer) => layer.sheet && wanted(layer)).map((layer) => layer.sheet.grid[1]));
    const widths = {
      Tissue: tissue ? pictures.at(-1)?.width : Infinity,
      Maps: widthOf((layer) => layer.kind !== "uncertainty"),
      Uncertainty: widthOf((layer) => layer.kind === "uncertainty"),
    };
    const reduced = Object.entries(widths).filter(([, width]) => !server && width < shape[1]);
    return [
      `${shape[1]} × ${shape[0]} pixels${mpp ? ` of ${Number(mpp.toPrecision(3))} µm` : ""}.`,
      !tissue && "No picture of the tissue.",
      ...reduced.map(([what, width]) => `${what} reduced to ${width} across.`),
      reduced.length && "The command histoquorum review shows the full size.",
      look.bare && tissue && "Maps hidden: press T.",
    ].filter(Boolean).join(" ");
  }
}
