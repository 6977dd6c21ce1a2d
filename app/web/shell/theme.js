import { load, save } from "../core/store.js";
import { repaintAll } from "../results/canvas.js";

export function installTheme() {
  const chooser = document.getElementById("theme");
  const apply = () => {
    document.documentElement.style.colorScheme = chooser.value;
    repaintAll();
  };
  chooser.value = load("theme", chooser.value);
  chooser.onchange = () => {
    save("theme", chooser.value);
    apply();
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintAll);
  apply();
}
