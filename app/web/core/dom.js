/** `h("p.note", {title}, ...children)`. A string is only ever a text node. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export const panel = (title, ...children) => h("section.panel", h("h2", title), children);

export const state = (kind, title, ...detail) => h(`div.state.${kind}`, h("strong", title), h("p", detail));

/** Fills `element` from `build(refresh)`. A refresh keeps the focus on the control of the same name. */
export function region(element, build) {
  const refresh = () => {
    const focused = element.contains(document.activeElement) && document.activeElement.name;
    fill(element, build(refresh));
    if (!focused) return;
    const controls = [...element.querySelectorAll("[name]:enabled")];
    (controls.find((control) => control.name === focused) ?? controls.at(-1))?.focus();
  };
  refresh();
  return element;
}

export function dialog(title, ...children) {
  const close = button("Close", () => box.close());
  const box = h(
    "dialog",
    { "aria-label": title, onclose: () => box.remove() },
    h("header", h("h2", title), close),
    children,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

/** Resolves to the one of `answers` that was pressed, or to undefined if the dialog was closed. */
export function ask(title, question, answers) {
  return new Promise((resolve) => {
    const answer = (label) => button(label, () => (resolve(label), box.close()), { class: "accented" });
    const box = dialog(title, h("div.key", question, h("div.row", answers.map(answer))));
    box.addEventListener("close", () => resolve());
  });
}

export const clearNotice = () => fill(document.getElementById("notices"));

export function notify(message) {
  const notice = h(
    "p.notice",
    h("span", message),
    button("Dismiss", () => notice.remove()),
  );
  fill(document.getElementById("notices"), notice);
  setTimeout(() => notice.remove(), 10_000);
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function debounced(action, delay = 300) {
  let timer;
  const later = () => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
  later.now = () => {
    clearTimeout(timer);
    return action();
  };
  return later;
}
