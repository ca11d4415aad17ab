// What all of the viewer's scripts share. They are joined into one module, in order.

const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const server = JSON.parse(byId("server").textContent); // null, unless `review` serves this page
study.cases.forEach((each, index) => (each.index = index));
const caseNamed = new Map(study.cases.map((each) => [each.name, each]));

// Children that are strings become text nodes, so no name is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const tag = (text, style = "") => element("span", { className: `tag ${style}` }, text);
const percent = (share, digits = 0) => (share === null ? "–" : `${(100 * share).toFixed(digits)}%`);
const score = (value) => (value === null ? "–" : value.toFixed(2).replace("-0.00", "0.00"));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const spaced = (kind) => kind.replaceAll("-", " ");
const caseLink = (name) => `#${new URLSearchParams({ case: name })}`;

// Replace what a list holds, and keep the keyboard's focus at the same place in it.
function refill(list, children) {
  const controls = () => [...list.querySelectorAll("a, button, input")];
  const place = controls().indexOf(document.activeElement);
  list.replaceChildren(...children);
  if (place >= 0) (controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
}

// A study is known by its cases' marks, and not by its place. It is the same one while any of a
// few marks remain, as after an image was added or a mask corrected.
const marks = new Set(study.cases.map((each) => each.mark));
const kin = [...marks].sort().slice(0, 8);
const ofThisStudy = (kept) => Boolean(kept?.kin?.some((mark) => marks.has(mark)));

// The browser's storage, which may be full or turned off.
class Shelf {
  constructor(storage, topic) {
    Object.assign(this, { storage, prefix: `histoquorum-${topic}:` });
  }

  attempt(action, otherwise) {
    try {
      return action(window[this.storage]);
    } catch {
      return otherwise;
    }
  }

  get(key) {
    return this.attempt((storage) => JSON.parse(storage.getItem(this.prefix + key)), null);
  }

  // Null removes it. Returns whether that worked.
  set(key, value) {
    const write = (storage) =>
      value === null ? storage.removeItem(this.prefix + key) : storage.setItem(this.prefix + key, JSON.stringify(value));
    return this.attempt(write, false) !== false;
  }

  get entries() {
    const keys = this.attempt(Object.keys, []).filter((key) => key.startsWith(this.prefix));
    return keys.map((key) => key.slice(this.prefix.length)).map((key) => [key, this.get(key)]);
  }
}

// One message on each topic, shown on the page and in the viewer. With no text, it goes away.
const notices = new Map();

function notify(topic, text, actions = {}) {
  if ((notices.get(topic)?.text ?? null) === text) return;
  if (text) notices.set(topic, { text, actions });
  else notices.delete(topic);
  const shown = ({ text, actions }) =>
    element("p", { className: "warning" }, text, Object.entries(actions).map(([label, onclick]) => element("button", { onclick }, label)));
  for (const list of document.querySelectorAll(".notices")) refill(list, [...notices.values()].map(shown));
}
