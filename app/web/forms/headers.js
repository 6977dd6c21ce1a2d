// Adding, renaming and removing a kernel's headers by hand.
import { dialog, h, notify } from "../core/dom.js";
import { isHeaderName, missingHeaders } from "../core/includes.js";

function askName(title, action, kernel, old, onName) {
  const input = h("input", { type: "text", required: true, spellcheck: "false", autocomplete: "off" });
  input.value = old ?? missingHeaders(kernel)[0] ?? "";
  input.oninput = () => input.setCustomValidity("");
  const onsubmit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    if (!isHeaderName(name)) input.setCustomValidity("Use a relative path, such as lib/helpers.h.");
    else if (name !== old && Object.hasOwn(kernel.headers ?? {}, name))
      input.setCustomValidity(`There is a header called ${name} already.`);
    if (!input.reportValidity()) return;
    box.close();
    if (name !== old) onName(name);
  };
  const name = h("div.field.wide", h("label", h("span", "Name, as #include has it"), input));
  const box = dialog(title, h("form.key", { onsubmit }, name, h("div.row", h("button.primary", action))));
  input.focus();
  input.select();
}

/** `onChange(label, name, kernel)` hears that `kernel` has changed, and which header is then to be shown. */
export function addHeader(kernel, onChange) {
  askName("Add a header", "Add", kernel, undefined, (name) => {
    kernel.headers = { ...kernel.headers, [name]: "" };
    onChange(`add ${name}`, name, kernel);
  });
}

/** The `onRename` and `onRemove` of a header's tab. `current()` gives its kernel. */
export const headerActions = (current, name, onChange) => ({
  onRename() {
    const kernel = current();
    askName(`Rename ${name}`, "Rename", kernel, name, (fresh) => {
      const renamed = Object.entries(kernel.headers).map(([each, text]) => [each === name ? fresh : each, text]);
      kernel.headers = Object.fromEntries(renamed);
      onChange(`rename ${name}`, fresh, kernel);
    });
  },
  onRemove() {
    const kernel = current();
    delete kernel.headers[name];
    onChange(`remove ${name}`, undefined, kernel);
    notify(`Removed ${name}. Undo brings it back.`);
  },
});
