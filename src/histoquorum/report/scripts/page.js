// What all of a study report's scripts share. They are joined into one module, in order.

const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
study.cases.forEach((each, index) => (each.index = index));

// Children that are strings become text nodes, so no name is ever parsed as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const tag = (text, style = "") => element("span", { className: `tag ${style}` }, text);
const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(0)}%`);
const score = (value) => (value === null ? "–" : value.toFixed(2).replace("-0.00", "0.00"));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const spaced = (kind) => kind.replaceAll("-", " ");
