// The model picker, and what depends on it: the classes, and what runs the model.

import { byId } from "./dom.js";

/**
 * Show the answer of `GET /models`, and keep the user's choices where they still exist.
 * Returns the `model` option for a request, which is empty if there is no need to name one.
 */
export function showModels({ default: usual, models, failures }) {
  const names = models.map(({ name }) => name);
  offer(byId("model"), names, usual ?? names[0]);
  const model = models[byId("model").selectedIndex];

  offer(byId("label"), ["", ...new Set(model.labels.toSorted())], "");
  byId("runtime").textContent = [model.device, model.engine, model.precision].join(" · ");
  byId("failures").hidden = failures.length === 0;
  byId("failures").textContent = failures
    .map(({ name, detail }) => `The latest file for ${name} was not loaded: ${detail}`)
    .join("\n");
  return usual && models.length === 1 ? "" : model.name;
}

/** Set a menu's choices. It is left alone if they are the same, as it may be open. */
function offer(menu, values, fallback) {
  const offered = Array.from(menu.options, ({ value }) => value);
  if (JSON.stringify(offered) === JSON.stringify(values)) return;
  const chosen = values.includes(menu.value) ? menu.value : fallback;
  menu.replaceChildren(...values.map((value) => new Option(value || "All classes", value)));
  menu.value = chosen;
}
