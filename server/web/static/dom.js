// Building elements. Strings only ever become text nodes, so nothing a person typed can become markup.

function build(element, classes, content) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const properties = content[0]?.constructor === Object ? content.shift() : {};
  element.append(...flat(content));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name === "value" && "value" in element) element.value = value ?? "";
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

const flat = (content) => content.flat(Infinity).filter((child) => child || child === 0);

/** h("a.button.small", {href}, "text", child, [more]). Empty values among the children are left out. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

export function fill(element, ...content) {
  element.replaceChildren(...flat(content));
  return element;
}

/** A function that refills `element` only when its data have changed, so focus and scrolling stay. */
export function whenChanged(element, draw) {
  let shown;
  return (data) => {
    if (shown !== (shown = JSON.stringify(data))) fill(element, draw(data));
  };
}

const [NUMBERS, DATES] = [new Intl.NumberFormat("en"), new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" })];

export const number = (value, digits = 0) => (value == null ? "–" : NUMBERS.format(+value.toFixed(digits)));
export const figure = (value) => (value == null ? "–" : Math.abs(value) >= 100 ? number(value) : `${+value.toPrecision(3)}`);
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : share > 0.99 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const called = (animal) => animal.name || animal.individual || animal.id;

// Times are shown as the camera's own clock had them, whatever the browser's zone.
export const day = (iso) => (iso ? DATES.format(new Date(iso.slice(0, 10))) : "No date");
export const moment = (iso) => (iso ? `${day(iso)}, ${iso.slice(11, 16)}` : "no time");

export function ago(unixSeconds) {
  const seconds = Date.now() / 1000 - unixSeconds;
  for (const [unit, length] of [["day", 86400], ["hour", 3600], ["minute", 60]]) {
    if (seconds >= length) return `${count(Math.floor(seconds / length), unit)} ago`;
  }
  return "just now";
}

const COLOURS = ["ffd21f", "29c5f6", "ff6b57", "7ee05a", "e583ff", "ff9d2e", "4de0c0", "ff8fb8", "8fa4ff", "f2f2f2"];
export const colour = (index) => `#${COLOURS[index % COLOURS.length]}`;
