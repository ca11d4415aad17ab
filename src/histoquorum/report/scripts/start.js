// Joins the parts. The address names the open case, so reloading and the back button both work.

const PREVIEW_PANELS = 7;
const placeShelf = new Shelf("localStorage", "place");
document.body.classList.toggle("is-served", Boolean(server));
document.querySelector("h1").after(element("div", { className: "notices", role: "alert" }));
const list = new CaseList();
const viewer = new Viewer();
const preview = new Stage(byId("preview-panels"));

// A tab keeps its own place. A new tab starts where the reviewer last was in this study.
function keepPlace() {
  const place = { ...list.place, kin, kind: study.kind, time: Date.now() };
  tabShelf.set(`place:${location.pathname}`, place);
  placeShelf.set(`${study.kind}:${kin[0]}`, place);
}

function keptPlace() {
  const latest = placeShelf.entries.map(([, place]) => place).sort((a, b) => b?.time - a?.time);
  return [tabShelf.get(`place:${location.pathname}`), ...latest].find((place) => ofThisStudy(place) && place.kind === study.kind) ?? {};
}

function follow() {
  const name = new URLSearchParams(location.hash.slice(1)).get("case");
  // The page's own links go by position. They become names, which a rerun does not shift.
  const entry = study.cases[location.hash.match(/^#case-(\d+)$/)?.[1]] ?? study.cases.find((each) => each.name.toWellFormed() === name);
  notify("case", name !== null && !entry ? `This report has no case ${name}.` : null);
  if (!entry) return viewer.dialog.close();
  // The order stays as it was on entering, even if a decision takes a case off the list.
  if (!viewer.dialog.open || !viewer.order.includes(entry)) viewer.order = list.including(entry);
  viewer.open(entry);
}

async function showPreview(entry) {
  Object.assign(byId("preview"), { href: caseLink(entry.name), hidden: false });
  byId("preview-name").textContent = entry.name;
  try {
    const data = await loadCase(entry.index);
    const maps = data.layers.filter((layer) => layer.kind === "rater");
    const fused = data.layers.filter((layer) => layer.written || layer.kind === "disagreement");
    // Where not all fit, those who differ most are what makes the case disputed.
    const furthest = maps.toSorted((a, b) => (a.kappa ?? 1) - (b.kappa ?? 1)).slice(0, PREVIEW_PANELS - fused.length);
    const ofRaters = [...maps.filter((layer) => furthest.includes(layer)), ...fused];
    preview.show(data, study.kind === "study" ? ofRaters : inOrder(data.layers).filter((layer) => layer.kind !== "rater"));
  } catch (error) {
    byId("preview").replaceWith(element("p", { className: "warning" }, error.message));
  }
}

function offerToContinue() {
  byId("review").textContent = list.resumed ? "Continue the review" : "Review the cases";
}

list.place = keptPlace();
list.onchange = () => {
  keepPlace();
  offerToContinue();
};
viewer.onopen = (entry) => {
  history.replaceState(null, "", caseLink(entry.name));
  list.current = entry;
  list.onchange();
  isStale();
};
viewer.dialog.onclose = () => {
  if (viewer.dialog.open) return; // reopened before this event came
  if (/^#case[=-]/.test(location.hash)) history.replaceState(null, "", "#cases");
  look.bare = false;
  if (decisions) showDecisions();
  list.reveal();
  list.onchange();
};
byId("review").onclick = () => (location.hash = caseLink((list.resumed ?? list.cases[0] ?? list.worst).name));
for (const link of document.querySelectorAll("a[href^='#found-']")) {
  link.onclick = () => (byId(link.hash.slice(1)).open = true);
}
addEventListener("hashchange", follow);
addEventListener("focus", isStale);
if (location.protocol !== "file:") isStale(); // it may have come from a cache
if (decisions) startDecisions();
listenForKeys(viewer);
offerToContinue();
showPreview(list.worst);
if (location.hash === "#cases" && list.current) list.reveal();
follow();
