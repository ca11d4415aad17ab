// Decisions that are in no table yet, which the browser keeps for each image.
//
// A draft belongs to one image's masks and to the table that its report was made with. Only a
// report of just those takes it up by itself; any other report of the study merely offers it.

const drafts = new Shelf("localStorage", "draft-2");
const NAMED_IN_OFFER = 3;

const verdictsOf = (rows) => JSON.stringify(rows.map((row) => [row.rater, row.decision]).sort());
const sameVerdicts = (a, b) => verdictsOf(a) === verdictsOf(b);
// An image with all its maps excluded is no case, but those decisions can still be taken back.
const markOf = (image) => caseNamed.get(image)?.mark ?? image;

// With no `rows` the draft is removed. Returns whether the browser has kept it.
function keepDraft(table, image, rows, saved = false) {
  const mark = markOf(image);
  return drafts.set(`${table}:${mark}`, rows && { table, image, mark, kin, rows, saved, declined: [] });
}

// Whether this report has the very masks that a draft was made on.
const fitsMasks = (draft) => draft.mark === markOf(draft.image) && (marks.has(draft.mark) || ofThisStudy(draft));

function offerDrafts(decisions) {
  const { table } = decisions;
  const answer = server ? "server" : table; // declining holds for all reports that would ask alike
  const strays = () =>
    drafts.entries.filter(([, draft]) => {
      if (!draft || draft.saved || draft.declined.includes(answer) || !caseNamed.has(draft.image)) return false;
      const own = draft.table === table && marks.has(draft.mark);
      return !own && (marks.has(draft.mark) || ofThisStudy(draft)) && !sameVerdicts(draft.rows, decisions.on(draft.image));
    });
  const settle = (use) => () => {
    for (const [key, draft] of strays()) {
      drafts.set(key, { ...draft, declined: [...draft.declined, answer] });
      const raters = caseNamed.get(draft.image).raters.map((rater) => study.raters[rater]);
      if (use) decisions.decide(draft.image, draft.rows.filter((row) => raters.includes(row.rater)));
    }
    offerDrafts(decisions);
  };
  const images = [...new Set(strays().map(([, draft]) => draft.image))].sort();
  const named = images.slice(0, NAMED_IN_OFFER).join(", ") + (images.length > NAMED_IN_OFFER ? ", …" : "");
  const text = `From an earlier page, this browser has kept unsaved decisions on ${counted(images.length, "image")} (${named}). They are not in use here.`;
  notify("drafts", images.length ? text : null, { "Use them here": settle(true), "Leave them": settle(false) });
}
