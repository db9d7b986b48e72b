// Elements from plain values. Text never passes through HTML, so it stays text.

const SVG = new Set(["svg", "polyline", "line", "text"]);

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG.has(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((each) => each || each === 0));
  return element;
}

let fading;
export function toast(message) {
  const element = fill(document.querySelector("#toast"), message);
  clearTimeout(fading);
  fading = setTimeout(() => fill(element), 3000 + 50 * message.length);
}

// It is disabled while its action runs, and shows the action's error.
export function button(label, action, kind = "") {
  const element = h(`button${kind && "." + kind}`, { type: "button" }, label);
  element.addEventListener("click", async () => {
    const pending = action();
    if (!(pending instanceof Promise)) return;
    element.disabled = true;
    await pending.catch((error) => toast(error.message));
    element.disabled = false;
  });
  return element;
}

// `action` gets the fields that were filled in, by name.
export function form(label, action, ...fields) {
  const submit = h("button.primary", {}, label);
  const problem = h("div.stack", { role: "alert" });
  const element = h("form.stack", {}, h("div.fields", {}, fields), problem, h("div.row", {}, submit));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    fill(problem);
    await action(values(element)).catch((error) => fill(problem, notice(error.message, "bad")));
    submit.disabled = false;
  });
  return element;
}

export function values(container) {
  const read = { checkbox: (each) => each.checked, number: (each) => each.valueAsNumber };
  const filled = [...container.querySelectorAll("[name]")].filter((each) => each.value.trim());
  return Object.fromEntries(filled.map((each) => [each.name, read[each.type]?.(each) ?? each.value.trim()]));
}

export const field = (label, name, attributes = {}) =>
  h("label", {}, label, h("input", { name, step: "any", autocomplete: "off", ...attributes }));

export const check = (label, attributes) =>
  h("label.check", {}, h("input", { type: "checkbox", ...attributes }), label);

export function choice(label, name, options, chosen) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  const items = pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", {}, label, h("select", { name, "aria-label": label }, items));
}

// Resolves to the fields' values, or to null if the person backs out.
export function ask(title, text, label, ...fields) {
  return new Promise((resolve) => {
    const asking = form(label, async (given) => (resolve(given), dialog.close()), fields);
    asking.lastChild.append(button("Cancel", () => dialog.close()));
    const dialog = h("dialog", { "aria-label": title }, card(title, h("p", {}, text), asking));
    dialog.addEventListener("close", () => (dialog.remove(), resolve(null)));
    document.body.append(dialog);
    dialog.showModal();
  });
}

export const page = (...children) => h("div.page", {}, children);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const row = (...children) => h("div.row", {}, children);
export const heading = (title, ...beside) => row(h("h1.grow", {}, title), beside);
export const folded = (title, ...children) => h("details", {}, h("summary", {}, title), h("div.stack", {}, children));
export const notice = (text, kind) => h(`p.notice${kind ? "." + kind : ""}`, {}, text);
export const quiet = (...text) => h("p.quiet", {}, text);
export const empty = (text) => h("p.empty", {}, text);
export const badge = (kind, text = kind) => h(`span.badge.${kind}`, {}, text);

export const item = (href, title, detail, ...beside) =>
  h("a.item", { href }, h("div", {}, h("b", {}, title), h("small", {}, detail)), beside);

export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export function table([header, ...rows]) {
  if (!rows.length) return null;
  const line = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("div.scroll", { tabindex: 0 }, h("table", {}, line("th", header), rows.map((cells) => line("td", cells))));
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const refresh = () => dispatchEvent(new Event("refresh"));
