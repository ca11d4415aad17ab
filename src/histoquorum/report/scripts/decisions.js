// The reviewer's decisions: a table, and the changes that are not in it yet.
// A decision is a row of that table, with at least an image, a rater and "pick" or "exclude".

const FORMULA = /^'*[=+\-@\t\r]/;
const POLL_MS = 2000;
const UNDO_STEPS = 500;
const tabShelf = new Shelf("sessionStorage", "tab");

function byImage(rows) {
  const groups = new Map();
  for (const row of rows) groups.set(row.image, [...(groups.get(row.image) ?? []), row]);
  return groups;
}

class Decisions extends EventTarget {
  applied = byImage(study.decisions.applied); // those that the report was made with
  base = this.applied;
  edited = new Map(); // by image, the rows that replace those of `base`
  kept = true; // whether closing the page would lose nothing

  constructor() {
    super();
    addEventListener("beforeunload", (event) => this.unsaved && !this.kept && event.preventDefault());
    this.history = tabShelf.get(`undo:${study.run}`) ?? [];
  }

  on(image) {
    return this.edited.get(image) ?? this.base.get(image) ?? [];
  }

  appliedTo(image) {
    return this.applied.get(image) ?? [];
  }

  get rows() {
    const images = [...new Set([...this.base.keys(), ...this.edited.keys()])].sort();
    return images.flatMap((image) => this.on(image).toSorted((a, b) => (a.rater < b.rater ? -1 : 1)));
  }

  // The table, as study/decisions.py writes it.
  get text() {
    const { rows } = this;
    const { columns: usual, version, notPlain } = study.decisions.form;
    const [columns, name] = [[...new Set([...usual, ...rows.flatMap(Object.keys)])], new RegExp(notPlain, "i")];
    const cell = (text, guarded) => {
      const shown = guarded.test(text) ? `'${text}` : text;
      return /[",\r\n]/.test(shown) ? `"${shown.replaceAll('"', '""')}"` : shown;
    };
    const line = (row) => columns.map((column) => cell(row[column] ?? "", ["image", "rater"].includes(column) ? name : FORMULA));
    const lines = [columns.map((column) => cell(column, FORMULA)), ...rows.map((row) => line({ ...row, format_version: String(version) }))];
    return `\ufeff${lines.join("\r\n")}\r\n`;
  }

  // Give a verdict, or take it back if it stands.
  toggle(image, rater, decision) {
    const before = this.on(image);
    const after = before.filter((row) => row.rater !== rater && !(row.decision === "pick" && decision === "pick"));
    if (!before.some((row) => row.rater === rater && row.decision === decision)) {
      const [reviewer, time] = [byId("reviewer").value.trim(), new Date().toISOString().replace(/\.\d+/, "")];
      after.push({ image, rater, decision, reviewer, time, checksum: caseNamed.get(image)?.checksums[rater] ?? "" });
    }
    this.decide(image, after);
    const { columns } = study.decisions.form;
    const notes = before.filter((row) => !after.includes(row)).flatMap(Object.entries).filter(([column]) => !columns.includes(column));
    const text = `The row that this removed had ${notes.map(([column, cell]) => `${column}: "${cell}"`).join(", ")}. Undo brings it back.`;
    notify("notes", notes.length ? text : null, { OK: () => notify("notes", null) });
  }

  decide(image, after) {
    const before = this.on(image);
    this.remember([...this.history, { image, before, after }]);
    this.change(image, before, after);
  }

  // Returns the image whose last change was undone, if any.
  undo() {
    if (!this.history.length) return null;
    const { image, before, after } = this.history.at(-1);
    this.remember(this.history.slice(0, -1));
    if (sameVerdicts(after, this.on(image))) this.change(image, after, before);
    else this.refuse(`${image} has been decided otherwise since, so nothing was undone.`);
    return image;
  }

  remember(history) {
    this.history = history.slice(-UNDO_STEPS);
    tabShelf.set(`undo:${study.run}`, this.history);
  }

  refuse(reason) {
    notify("refused", reason, { OK: () => notify("refused", null) });
    this.changed();
  }

  download() {
    const href = URL.createObjectURL(new Blob([this.text], { type: "text/csv" }));
    element("a", { href, download: "decisions.csv" }).click();
  }

  changed() {
    this.dispatchEvent(new Event("change"));
    offerDrafts(this);
  }
}

// In a report on disk, changes are drafts until the reviewer saves a table.
class DraftDecisions extends Decisions {
  table = study.decisions.table;
  pending = new Set(); // the images whose changes are in no saved file

  start() {
    addEventListener("storage", (event) => {
      if (!event.key?.startsWith(drafts.prefix) || !this.kept) return;
      clearTimeout(this.restoring); // another tab's Save changes hundreds at once
      this.restoring = setTimeout(() => this.restore(), 50);
    });
    this.restore();
  }

  get unsaved() {
    return this.pending.size > 0;
  }

  get state() {
    return this.unsaved ? "not saved" : [...this.edited.keys()].some((image) => this.differs(image)) ? "saved; fuse again to apply" : "applied";
  }

  differs(image) {
    return !sameVerdicts(this.on(image), this.appliedTo(image));
  }

  restore() {
    const own = drafts.entries.map(([, draft]) => draft).filter((draft) => draft?.table === this.table && fitsMasks(draft));
    this.edited = new Map(own.map((draft) => [draft.image, draft.rows]));
    this.pending = new Set(own.filter((draft) => !draft.saved).map((draft) => draft.image));
    this.changed();
  }

  change(image, _, after) {
    // Taking back what a saved file holds is itself a change to save.
    const inFile = drafts.get(`saved:${this.table}:${markOf(image)}`)?.rows ?? this.appliedTo(image);
    const settled = sameVerdicts(after, inFile);
    this.edited.set(image, after);
    this.pending[settled ? "delete" : "add"](image);
    this.kept = keepDraft(this.table, image, settled && !this.differs(image) ? null : after, settled) && this.kept;
    this.changed();
  }

  save() {
    this.download();
    for (const image of this.pending) {
      for (const table of [this.table, `saved:${this.table}`]) keepDraft(table, image, this.on(image), true);
    }
    this.pending.clear();
    this.changed();
  }
}

// Under `review`, each change goes to the server's file at once, and in order.
class FileDecisions extends Decisions {
  table = `unsent:${crypto.randomUUID()}`; // names this tab's drafts, while the server is out of reach
  base = byImage(server.rows);
  queue = [];
  fault = null;
  lost = new Map(); // by image, this tab's decisions that something else took out of the file

  start() {
    setInterval(() => document.hidden || (this.exchange(), this.fault || isStale()), POLL_MS);
    addEventListener("focus", () => this.exchange());
    this.changed();
  }

  get unsaved() {
    return this.queue.length > 0;
  }

  get state() {
    return !this.unsaved ? "saved" : this.fault ? "not saved" : "saving";
  }

  change(image, before, after) {
    this.queue.push({ image, mark: markOf(image), before, after });
    this.edited.set(image, after);
    this.kept = keepDraft(this.table, image, after);
    this.changed();
    this.exchange();
  }

  // Send what waits, or else ask what other tabs have decided.
  async exchange() {
    if (this.exchanging) return;
    this.exchanging = true;
    const [[change], earlier] = [this.queue, this.base];
    const known = JSON.stringify([[...this.base], this.fault]);
    const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(change) };
    let refusal = null;
    try {
      this.base = byImage(await (await ask("decisions", change && post)).json());
      this.fault = null;
    } catch (error) {
      if (error.status === 409) refusal = error.message;
      this.fault = refusal ? null : error.message;
    }
    this.exchanging = false;
    this.noticeLost(earlier, change?.image);
    if (change && !this.fault) this.sent(change);
    notify("server", this.fault && `${this.fault} Meanwhile, this browser keeps what you decide.`);
    if (refusal) this.refuse(refusal);
    else if (change || known !== JSON.stringify([[...this.base], this.fault])) this.changed();
    if (!this.fault && (refusal || this.queue.length)) this.exchange();
  }

  // A spreadsheet that saves its older copy of the file takes out all that was decided since.
  noticeLost(earlier, changed) {
    const own = new Map(this.history.map(({ image, after }) => [image, after]));
    const holds = (table, image) => own.get(image).every((row) => table.get(image)?.some((each) => sameVerdicts([each], [row])));
    for (const image of own.keys()) {
      if (holds(this.base, image)) this.lost.delete(image);
      else if (image !== changed && holds(earlier, image)) this.lost.set(image, own.get(image));
    }
    const settle = (restore) => () => {
      if (restore) for (const [image, rows] of this.lost) this.decide(image, rows);
      this.lost.clear();
      notify("lost", null);
    };
    const text = `Your decisions on ${counted(this.lost.size, "image")} have left the file. Another tab or a spreadsheet has changed it.`;
    notify("lost", this.lost.size ? text : null, { "Put them back": settle(true), "Leave it": settle(false) });
  }

  sent({ image }) {
    this.queue.shift();
    if (this.queue.some((change) => change.image === image)) return;
    this.edited.delete(image);
    keepDraft(this.table, image, null);
  }

  save() {
    if (this.fault) this.download();
  }
}

const decisions = study.decisions && (server ? new FileDecisions() : new DraftDecisions());
