// The reviewer's decisions: those that the report was made with, and a draft that the browser keeps.

// What a spreadsheet would run as a formula, or turn into a number or a date. io/decisions.py
// takes the apostrophe off again.
const NOT_PLAIN = /^(\P{L}|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\p{L}*\P{L}*\d)/iu;
const DRAFT = `histoquorum-decisions-1:${study.key}`;
const DECISION_ROWS = 500;

const sameVerdicts = (a, b) => a.size === b.size && [...a].every(([rater, verdict]) => b.get(rater) === verdict);

class Decisions extends EventTarget {
  applied = new Map(); // by image, a map from rater to "pick" or "exclude"
  edited = new Map(); // likewise, for the images where the reviewer has changed that
  saved = ""; // the text of the last file saved
  kept = true; // whether the browser holds the draft

  constructor() {
    super();
    for (const { image, rater, decision } of study.decisions) {
      this.applied.set(image, (this.applied.get(image) ?? new Map()).set(rater, decision));
    }
    this.restore();
    addEventListener("storage", (event) => event.key === DRAFT && this.restore());
    addEventListener("beforeunload", (event) => this.unsaved && !this.kept && event.preventDefault());
  }

  on(image) {
    return this.edited.get(image) ?? this.appliedTo(image);
  }

  appliedTo(image) {
    return this.applied.get(image) ?? new Map();
  }

  get images() {
    return [...new Set([...this.applied.keys(), ...this.edited.keys()])].sort();
  }

  get rows() {
    return this.images.flatMap((image) => [...this.on(image)].sort().map((each) => [image, ...each]));
  }

  get unsaved() {
    return this.edited.size > 0 && this.saved !== this.text;
  }

  get text() {
    const cell = (name) => `"${NOT_PLAIN.test(name) ? "'" : ""}${name.replaceAll('"', '""')}"`;
    const lines = this.rows.map(([image, rater, verdict]) => `${cell(image)},${cell(rater)},${verdict}\r\n`);
    return `\ufeffimage,rater,decision\r\n${lines.join("")}`; // the mark tells Excel that it is UTF-8
  }

  // Give a verdict, or take it back if it stands.
  toggle(image, rater, verdict) {
    const before = this.on(image);
    const after = new Map([...before].filter(([name, held]) => name !== rater && !(held === "pick" && verdict === "pick")));
    if (before.get(rater) !== verdict) after.set(rater, verdict);
    this.edited.set(image, after);
    this.store();
  }

  save() {
    const href = URL.createObjectURL(new Blob([this.text], { type: "text/csv" }));
    element("a", { href, download: "decisions.csv" }).click();
    this.saved = this.text;
    this.store();
  }

  restore() {
    try {
      const { edited = [], saved = "" } = JSON.parse(localStorage.getItem(DRAFT)) ?? {};
      this.edited = new Map(edited.map(([image, verdicts]) => [image, new Map(verdicts)]));
      this.saved = saved;
    } catch {
      this.kept = false;
    }
    this.changed();
  }

  store() {
    this.changed();
    try {
      const edited = [...this.edited].map(([image, verdicts]) => [image, [...verdicts]]);
      localStorage.setItem(DRAFT, JSON.stringify({ edited, saved: this.saved }));
    } catch {
      this.kept = false; // so leaving the page asks first
    }
  }

  changed() {
    for (const [image, verdicts] of this.edited) {
      if (sameVerdicts(verdicts, this.appliedTo(image))) this.edited.delete(image);
    }
    this.dispatchEvent(new Event("change"));
  }
}

const decisions = new Decisions();

function showDecisions() {
  const { rows, edited, unsaved } = decisions;
  const state = unsaved ? "not saved" : edited.size ? "saved; fuse again to apply" : "applied";
  for (const node of document.querySelectorAll(".decision-state")) {
    node.textContent = rows.length || edited.size ? `${counted(rows.length, "decision")}, ${state}` : "";
    node.classList.toggle("unsaved", unsaved);
  }
  for (const button of document.querySelectorAll(".save")) {
    button.disabled = !rows.length && !edited.size;
    button.onclick = () => decisions.save();
  }
  const positions = new Map(study.cases.map((each) => [each.name, each.index]));
  const text = (...children) => element("td", { className: "text" }, children);
  const listed = rows.slice(0, DECISION_ROWS).map(([image, rater, verdict]) =>
    element(
      "tr",
      {},
      text(positions.has(image) ? element("a", { href: `#case-${positions.get(image)}` }, image) : image),
      text(rater),
      text(verdict),
      text(decisions.appliedTo(image).get(rater) === verdict ? "applied" : "not yet applied"),
      text(element("button", { onclick: () => decisions.toggle(image, rater, verdict) }, "Undo")),
    ),
  );
  if (rows.length > DECISION_ROWS) {
    listed.push(element("tr", {}, text(`The first ${DECISION_ROWS}; the saved file has them all.`)));
  }
  byId("decision-list").tBodies[0].replaceChildren(...listed);
  byId("decision-list").hidden = !rows.length;
}
