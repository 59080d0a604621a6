// The page's entry point. It holds the state, and turns what the user does into requests.

import { Api, Failure } from "./api.js";
import { byId } from "./dom.js";
import { EVERYTHING } from "./filters.js";
import { showModels } from "./models.js";
import { onImage } from "./sources.js";
import { render } from "./view.js";

let state = { phase: "empty" };
let attempt = new AbortController();

/** Search an image, or with none just greet the server. Any earlier attempt is abandoned. */
async function start(source) {
  attempt.abort();
  attempt = new AbortController();
  const { signal } = attempt;
  const key = byId("key").value.trim();

  function enter(phase, details = {}) {
    if (signal.aborted) return;
    state = { phase, source, ...details };
    render(state);
  }

  try {
    enter(source ? "working" : "empty", { picture: source?.picture });
    const api = new Api(key, signal);
    const models = await api.models(); // Asked each time, since a reload may have changed them.
    signal.throwIfAborted();
    const request = { model: showModels(models), tile: byId("tile").value };
    if (!source) return;

    source.file ??= await api.sample();
    source.picture ??= await loaded(await api.picture(source.file, request.model));
    const { picture } = source;
    enter("working", { picture });
    const { result, timings } = await api.detect(source.file, { ...request, ...EVERYTHING });
    enter("done", { picture, everything: result, timings, request, needsKey: key !== "" });
  } catch (error) {
    if (error.status === 401) {
      enter("locked", { keyRefused: key !== "" });
      if (!signal.aborted) byId("key").select();
    } else if (error instanceof Failure) {
      enter("failed", { failure: error });
    } else {
      enter("failed", { failure: new Failure("The answer cannot be shown", error.message) });
    }
  }
}

/** An image element that is ready to be shown, so that boxes never lie over an earlier picture. */
async function loaded(blob) {
  const picture = new Image();
  picture.src = URL.createObjectURL(blob);
  try {
    await new Promise((resolve, reject) => {
      picture.onload = resolve;
      picture.onerror = () => reject(new Error("This browser could not open the picture."));
    });
  } finally {
    URL.revokeObjectURL(picture.src);
  }
  return picture;
}

const again = () => start(state.source);
const redraw = () => render(state);

onImage(start);
byId("model").addEventListener("change", again);
byId("tile").addEventListener("change", again);
byId("retry").addEventListener("click", again);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  again();
  byId("pick").focus(); // The form is now hidden, and would take the focus with it.
});
byId("filters").addEventListener("input", redraw);
window.addEventListener("pageshow", redraw); // After Back, a browser may restore the controls.
start(null);
