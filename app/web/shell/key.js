import { hasKey, setKey } from "../core/api.js";
import { button, dialog, h } from "../core/dom.js";

/** `onChange` hears of a key that was entered or forgotten. Gives the function to call when the server has let us in. */
export function installKey(onChange) {
  const opener = document.getElementById("key");
  const label = (sign) => (opener.textContent = hasKey() && sign ? `API key ${sign}` : "API key");
  let box;

  const ask = (refused) => {
    if (box?.open) return;
    const use = (key) => {
      setKey(key);
      box.close();
      label();
      onChange();
    };
    // It has no name, so that no submission of the form could put it in a URL.
    const input = h("input", {
      type: "password",
      autocomplete: "off",
      required: true,
      pattern: "[ -~]+",
      title: "Printable ASCII",
    });
    const onsubmit = (event) => {
      event.preventDefault();
      use(input.value.trim());
    };
    const form = h(
      "form.key",
      { onsubmit },
      refused &&
        h(
          "p",
          { class: hasKey() && "problem" },
          hasKey() ? "The server refused that key." : "This server needs a key.",
        ),
      h("div.field.wide", h("label", h("span", "Key"), input)),
      h("p.muted", "It is kept until this tab closes, and is never part of an export."),
      h("div.row", h("button.primary", "Use this key"), hasKey() && button("Forget the key", () => use(""))),
    );
    box = dialog("API key", form);
    input.focus();
  };
  opener.onclick = () => ask(false);
  addEventListener("keyneeded", () => (label("✕"), ask(true)));
  return () => label("✓");
}
