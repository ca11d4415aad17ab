// The page's list of decisions, and what it says of their state.

const DECISION_ROWS = 500;
const personShelf = new Shelf("localStorage", "person");

function showDecisions() {
  const { rows, edited, unsaved, state, fault, history } = decisions;
  const any = rows.length > 0 || edited.size > 0;
  for (const node of document.querySelectorAll(".decision-state")) {
    node.textContent = any ? `${counted(rows.length, "decision")}, ${state}` : "";
    node.classList.toggle("unsaved", state === "not saved");
  }
  for (const button of document.querySelectorAll(".save")) {
    Object.assign(button, { ariaDisabled: !any, hidden: Boolean(server) && !(fault && unsaved), onclick: () => any && decisions.save() });
  }
  byId("undo").ariaDisabled = !history.length;
  if (byId("viewer").open) return;

  const text = (...children) => element("td", { className: "text" }, children);
  const listed = rows.slice(0, DECISION_ROWS).map(({ image, rater, decision, reviewer, time }) =>
    element(
      "tr",
      {},
      text(caseNamed.has(image) ? element("a", { href: caseLink(image) }, image) : image),
      text(rater),
      text(decision),
      text([reviewer, time?.slice(0, 10)].filter(Boolean).join(", ")),
      text(decisions.appliedTo(image).some((row) => row.rater === rater && row.decision === decision) ? "applied" : "not yet applied"),
      text(element("button", { onclick: () => decisions.toggle(image, rater, decision) }, "Undo")),
    ),
  );
  if (rows.length > DECISION_ROWS) {
    listed.push(element("tr", {}, text(`The first ${DECISION_ROWS}; the saved file has them all.`)));
  }
  refill(byId("decision-list").tBodies[0], listed);
  byId("decision-list").hidden = !rows.length;
}

function startDecisions() {
  // A served page starts from the server's name for the reviewer, until this tab has its own.
  const [shelf, key] = server ? [tabShelf, `reviewer:${location.pathname}`] : [personShelf, "name"];
  byId("reviewer").value = shelf.get(key) ?? server?.reviewer ?? "";
  byId("reviewer").oninput = ({ target }) => shelf.set(key, target.value);
  byId("decision-file").textContent = server?.file ?? "";
  decisions.addEventListener("change", showDecisions);
  decisions.start();
}
