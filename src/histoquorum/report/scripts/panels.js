// One picture of a stage, with its caption, scale bar and legend.

const VERDICTS = { pick: ["Pick", "Make this map the image's mask"], exclude: ["Exclude", "Take this map out of the vote"] };

const layerKey = (layer) => `${layer.kind}:${layer.name}`;

class Panel {
  tags = element("div", { className: "tags" });
  readout = element("span", { className: "readout" });
  cursor = element("div", { className: "cursor", hidden: true });
  bar = element("div", { className: "scale-bar" });
  key = element("div", { className: "key" });

  constructor(layer, onTissue) {
    Object.assign(this, { layer, onTissue });
    const notes = [layer.grade, layer.source, typeof layer.kappa === "number" && `κ\u00a0${score(layer.kappa)}`].filter(Boolean);
    const about = notes.length > 0 && element("span", { className: "aside about" }, notes.join(" · "));
    this.canvas = element("canvas", { role: "img", ariaLabel: layer.name });
    this.caption = element("figcaption", {}, element("b", { title: layer.name }, layer.name), about);
    this.frame = element("div", { className: "frame" }, this.canvas, this.tags, this.cursor, this.readout, this.bar);
    this.node = element("figure", { className: `panel ${layer.kind}` }, this.caption, this.frame, this.key);
    this.showKey();
    this.mark([], []);
  }

  showKey() {
    this.key.replaceChildren(...legendOf(this.layer, this.onTissue));
  }

  showScale({ label, width }) {
    const rule = element("hr");
    // On paper the picture shrinks to fit its frame, and nothing is drawn again.
    rule.style.width = `min(${width}px, ${(100 * width) / this.canvas.clientWidth}cqw)`;
    this.bar.replaceChildren(label, rule);
  }

  // `digit` is the key that picks it, if any.
  offerVerdicts(digit, decide) {
    if (digit) this.caption.prepend(element("kbd", {}, digit));
    const buttons = Object.entries(VERDICTS).map(([className, [label, title]]) =>
      element("button", { className, title, onclick: () => decide(className) }, label),
    );
    this.frame.append(element("div", { className: "verdicts" }, buttons));
  }

  // Show what became of its map, given the decisions on the image now and when the report was made.
  mark(rows, applied, noneLeft = false) {
    const { layer, node } = this;
    const { decision, reviewer } = (layer.kind === "rater" && rows.find((row) => row.rater === layer.name)) || {};
    const by = reviewer ? ` by ${reviewer}` : "";
    const leftOut = layer.status === "left out" && decision !== "pick";
    const chosen = layer.chosen && !decision && ![...rows, ...applied].some((row) => row.decision === "pick");
    const excluded = decisions ? decision === "exclude" : layer.status === "excluded";
    const fate = leftOut ? "left out" : layer.status === "repaired" ? "repaired" : "kept";
    const labels = [
      layer.written && tag("the mask written", "strong"),
      chosen && tag(`chosen by ${study.selector}`, "strong"),
      ["reference", "adjudicator"].includes(layer.status) && tag(`${layer.status}: no vote`),
      decision === "pick" && tag(`picked${by}`, "strong"),
      excluded && tag(noneLeft ? "all excluded: no mask" : `excluded${by}`, "alert"),
      layer.unclosed?.length && tag(`unclosed contour: ${fate}`, "alert"),
    ];
    this.tags.replaceChildren(...labels.filter(Boolean));
    node.classList.toggle("chosen", Boolean(chosen) || decision === "pick");
    node.classList.toggle("unused", leftOut || excluded);
    for (const button of node.querySelectorAll("button")) button.ariaPressed = button.className === decision;
  }
}
