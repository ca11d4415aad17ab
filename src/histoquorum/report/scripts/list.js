// The list of cases: sortable, filterable, and worst first.

const PAGE_ROWS = 250;
const collator = new Intl.Collator("en", { numeric: true });
const gradeGroup = (group) => (group ? String(group) : "benign");

function meter(share) {
  const bar = element("span");
  bar.style.width = percent(share);
  return element("span", { className: "meter" }, bar);
}

// A column sorts by `value`, and is left out if no case has one. The list starts sorted by the
// column that has a direction in `first`.
const COLUMNS = [
  { title: "Image", text: true, value: (c) => c.name, cell: (c) => element("a", { href: caseLink(c.name) }, c.name) },
  { title: "Group", text: true, value: (c) => c.group },
  {
    title: "Maps",
    value: (c) => c.usable,
    cell: (c) => (c.usable < c.raters.length ? `${c.usable} of ${c.raters.length}` : c.usable),
  },
  { title: "Seen in", text: true, value: (c) => c.seen },
  { title: "Uncertainty", first: -1, value: (c) => c.uncertainty, cell: (c) => percent(c.uncertainty, 1) },
  { title: "Accuracy", first: 1, value: (c) => c.accuracy, cell: (c) => [meter(c.accuracy), percent(c.accuracy, 1)] },
  { title: "Mean IoU", value: (c) => c.mean_iou, cell: (c) => percent(c.mean_iou, 1) },
  { title: "Dice", value: (c) => c.dice, cell: (c) => score(c.dice) },
  { title: "Agreement", value: (c) => c.agreement, cell: (c) => [meter(c.agreement), percent(c.agreement)] },
  { title: "Kappa", first: 1, value: (c) => c.kappa, cell: (c) => score(c.kappa) },
  { title: "Gleason", value: (c) => c.gradeGroup, cell: (c) => c.grade },
  { title: "In the reference", value: (c) => c.referenceGrade },
  {
    title: "Raters' grade groups",
    value: (c) => c.span && c.span[1] - c.span[0],
    cell: (c) => [...new Set(c.span)].map(gradeGroup).join(" to "),
  },
  { title: `${study.selector} chose`, text: true, value: (c) => c.chosen },
  { title: "Why", text: true, value: (c) => c.why },
  {
    title: "Findings",
    text: true,
    value: (c) => c.findings?.[0],
    cell: (c) => c.findings.map((kind) => tag(spaced(kind), "alert")),
  },
  {
    title: "Decision",
    text: true,
    always: Boolean(decisions),
    value: (c) => decisions?.on(c.name).map((row) => row.decision).sort().join() || null,
    cell: (c) => decisions.on(c.name).map((row) => tag(`${row.decision} ${row.rater}`)),
  },
]
  .map((column) => ({ ...column, value: (c) => column.value(c) ?? null }))
  .filter((column) => column.always || study.cases.some((each) => column.value(each) !== null));

class CaseList {
  table = byId("case-list");
  column = COLUMNS.find((column) => column.first) ?? COLUMNS[0];
  direction = this.column.first ?? 1;
  limit = PAGE_ROWS;
  current = null; // the case last opened

  constructor() {
    this.headings = COLUMNS.map((column) => {
      const onclick = () => {
        this.direction = column === this.column ? -this.direction : 1;
        this.column = column;
        this.restart();
      };
      return element("th", { className: column.text ? "text" : "" }, element("button", { onclick }, column.title));
    });
    this.table.tHead.append(element("tr", {}, this.headings));
    byId("search").oninput = byId("filter").onchange = () => this.restart();
    byId("more").onclick = () => {
      this.limit += PAGE_ROWS;
      this.update();
    };
    for (const link of document.querySelectorAll("[data-filter]")) {
      link.onclick = () => {
        byId("filter").value = link.dataset.filter;
        byId("search").value = "";
        this.restart();
      };
    }
    // Behind the viewer, the list waits until it is seen again.
    decisions?.addEventListener("change", () => byId("viewer").open || this.update());
    addEventListener("beforeprint", () => this.update(Infinity));
    addEventListener("afterprint", () => this.update());
    [this.worst] = this.sorted(study.cases);
  }

  get place() {
    const [search, filter] = [byId("search").value, byId("filter").value];
    const next = this.cases[this.cases.indexOf(this.resumed) + 1];
    return { search, filter, column: this.column.title, direction: this.direction, current: this.current?.name, next: next?.name };
  }

  // What a later run no longer has is dropped.
  set place({ search = "", filter, column, direction, current, next }) {
    byId("search").value = search;
    byId("filter").value = [...byId("filter").options].some((option) => option.value === filter) ? filter : "";
    const sorting = COLUMNS.find((each) => each.title === column);
    if (sorting) Object.assign(this, { column: sorting, direction });
    this.current = caseNamed.get(current) ?? caseNamed.get(next);
    this.update();
  }

  // The current case or, if a decision has taken that off the list, the one that follows it.
  get resumed() {
    if (!this.current || this.cases.includes(this.current)) return this.current;
    const all = this.including(this.current);
    return all[all.indexOf(this.current) + 1] ?? this.cases.at(-1);
  }

  including(entry) {
    const wanted = new Set([...this.cases, entry]);
    return this.sorted(study.cases.filter((each) => wanted.has(each)));
  }

  // Bring the current case's row into sight, with the keyboard's focus on it.
  reveal() {
    this.update();
    this.current = this.resumed;
    const place = this.cases.indexOf(this.current);
    this.limit = Math.max(this.limit, PAGE_ROWS * Math.ceil((place + 1) / PAGE_ROWS));
    this.update();
    const row = this.table.querySelector("[aria-current]");
    row?.scrollIntoView({ block: "center" });
    row?.querySelector("a").focus({ preventScroll: true });
  }

  // Cases without a value come last in either direction.
  sorted(cases) {
    const compare = ([a], [b]) =>
      (a === null) - (b === null) || this.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
    return cases.map((each) => [this.column.value(each), each]).sort(compare).map(([, each]) => each);
  }

  restart() {
    this.limit = PAGE_ROWS;
    byId("case-scroll").scrollTop = 0;
    this.update();
    this.onchange?.();
  }

  update(limit = this.limit) {
    const [sought, label] = [byId("search").value.trim().toLowerCase(), byId("filter").value];
    const named = (c) => [c.name, c.group, ...(c.raters ?? []).map((r) => study.raters[r])].some((name) => name?.toLowerCase().includes(sought));
    const labelled = (c) => [decisions.on(c.name).length ? "decided" : "undecided", ...c.tags, ...c.findings].includes(label);
    this.cases = this.sorted(study.cases.filter((c) => named(c) && (!label || labelled(c))));

    this.headings.forEach((heading, i) => {
      heading.ariaSort = COLUMNS[i] !== this.column ? null : this.direction > 0 ? "ascending" : "descending";
    });
    const rows = this.cases.slice(0, limit).map((each) => {
      const cells = COLUMNS.map(({ text, value, cell = value }) =>
        element("td", { className: text ? "text" : "" }, value(each) === null ? "" : cell(each)),
      );
      return element("tr", { ariaCurrent: each === this.current || null, onclick: () => (location.hash = caseLink(each.name)) }, cells);
    });
    refill(this.table.tBodies[0], rows);
    byId("more").hidden = this.cases.length <= limit;
    byId("listed").textContent = `${this.cases.length.toLocaleString("en")} of ${counted(study.cases.length, "case")}. Choose one to see it.`;
  }
}
