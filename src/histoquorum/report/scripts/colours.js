// What each byte of a layer means, and its colour.

const ABSTAIN = 255;
const TIED = 254; // as in evaluation/viewer_cases.py, like MISTAKES
const MISTAKES = [
  { name: "right", colour: "#ffffff", background: true },
  { name: "missed", colour: "#2f6bff" },
  { name: "extra", colour: "#e7298a" },
  { name: "wrong class", colour: "#ffd500" },
  { name: "raters tied", colour: "#5fd3c6" },
];
const IGNORED = "#808080";
const RAMP = ["#fde725", "#35b779", "#26828e", "#4a3fd6"]; // falls in lightness, so it needs no hue
// Layers of shares. `fade` is the byte up to which the colour grows from nothing.
const SHARES = { disagreement: { word: "dissent", fade: 1 }, uncertainty: { word: "uncertain", fade: 48 } };
const NAMED = study.classes.length === 2 ? "title" : "name"; // "object (255)" says more than "255"
const CLASSES_IN_KEY = 8;

// How layers are drawn, on every stage.
const look = { opacity: 0.45, hidden: new Set(), ownColours: false, bare: false };

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const colourOf = (value) => study.classes[value]?.[look.ownColours ? "own" : "colour"] ?? IGNORED;

function meaning({ kind }, value) {
  if (kind === "errors") return MISTAKES[value] ?? { name: "not scored", colour: IGNORED };
  const hidden = look.hidden.has(value);
  if (study.classes[value]) return { ...study.classes[value], name: study.classes[value][NAMED], colour: colourOf(value), hidden };
  if (value === TIED) return { ...MISTAKES.at(-1), colour: "#111111" }; // like no class
  // A model gives no class to the glass that it skips.
  return kind === "prediction" ? { name: "no class", colour: "#ffffff", background: true } : { name: "ignored", colour: IGNORED, hidden };
}

const describe = (layer, value) => (SHARES[layer.kind] ? `${percent(value / 255)} ${SHARES[layer.kind].word}` : meaning(layer, value).name);

// For each byte of a layer, its pixel inside a region and on the region's border.
function palettes(layer, onTissue) {
  const [inside, border] = [new Uint8ClampedArray(1024), new Uint8ClampedArray(1024)];
  const alpha = onTissue ? 255 * look.opacity : 255;
  const stops = RAMP.map(channels);
  for (let value = 0; value < 256; value++) {
    if (SHARES[layer.kind]) {
      const place = clamp((value / 127) * 1.25 - 0.25, 0, 1) * (RAMP.length - 1);
      const [from, to] = [stops[Math.floor(place)], stops[Math.ceil(place)]];
      const colour = from.map((level, c) => level + (to[c] - level) * (place % 1));
      const strength = Math.min(1.7 * alpha, 255) * Math.min(value / SHARES[layer.kind].fade, 1);
      for (const table of [inside, border]) table.set([...colour, strength], 4 * value);
      continue;
    }
    const { colour, hidden, background } = meaning(layer, value);
    if (hidden || (onTissue && background)) continue;
    inside.set([...channels(colour), layer.kind === "errors" ? 1.4 * alpha : alpha], 4 * value);
    border.set([...channels(colour).map((level) => (onTissue ? 0.8 * level : level)), 255], 4 * value);
  }
  return [inside, border].map((table) => new Uint32Array(table.buffer));
}

// The legend under one picture: only what that layer has.
function legendOf(layer, onTissue) {
  const swatch = (background, more = "") => {
    const node = element("span", { className: `swatch ${more}` });
    node.style.background = background;
    return node;
  };
  if (!layer.sheet) return [];
  if (SHARES[layer.kind]) {
    return [element("span", {}, "low", swatch(`linear-gradient(to right, ${RAMP})`, "ramp"), "50% or more")];
  }
  layer.present ??= valuesIn(layer.sheet, layer.table);
  const shown = layer.present.map((value) => meaning(layer, value)).filter((each) => !each.hidden);
  const entries = shown.slice(0, CLASSES_IN_KEY).map(({ name, colour, background }) =>
    element("span", {}, swatch(onTissue && background ? "none" : colour), name),
  );
  return shown.length > CLASSES_IN_KEY ? [...entries, `and ${shown.length - CLASSES_IN_KEY} more`] : entries;
}
