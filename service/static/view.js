// Draws the whole page from one state, so that no part of it can be left over from another.

import { byId } from "./dom.js";
import { applyFilters, ofClass } from "./filters.js";
import { showRows } from "./list.js";
import { showBoxes } from "./overlay.js";
import { showReport } from "./report.js";

/**
 * Show a state. Its `phase` says what else it holds, besides the image's `source` if there is one:
 *
 *   empty    nothing
 *   locked   `keyRefused`
 *   working  the `picture`, once that has come
 *   failed   `failure`
 *   done     `picture`, `everything` that was found, `timings`, `request` options, `needsKey`
 */
export function render(state) {
  const { phase, source, picture, failure } = state;
  const filters = {
    threshold: byId("threshold").valueAsNumber,
    label: byId("label").value,
    proposals: byId("proposals").checked,
  };
  byId("threshold-value").value = filters.threshold.toFixed(2);
  byId("file-name").textContent = source?.name ?? "No image yet";

  byId("hint").hidden = phase !== "empty";
  byId("unlock").hidden = phase !== "locked";
  byId("bad-key").hidden = !state.keyRefused;
  byId("progress").hidden = phase !== "working";
  byId("error").hidden = phase !== "failed";
  byId("error-title").textContent = failure?.title ?? "";
  byId("error-detail").textContent = failure?.message ?? "";
  showPicture(picture);

  if (phase === "done") showAnswer(state, filters);
  else showNoAnswer(phase);
}

function showPicture(picture) {
  byId("frame").hidden = !picture;
  if (!picture || picture.isConnected) return;
  picture.id = "photo";
  picture.alt = byId("photo").alt;
  byId("photo").replaceWith(picture);
  byId("frame").style.setProperty("--aspect", picture.naturalWidth / picture.naturalHeight);
}

function showAnswer({ source, everything, timings, request, needsKey }, filters) {
  const { result, options } = applyFilters(everything, filters);
  const { detections, image, truncated } = result;
  const count = `${detections.length}${truncated ? "+" : ""}`;
  byId("status").textContent = `${count} found in ${image.width}×${image.height}`;
  showRows(detections, whyNone(everything, filters));
  showReport({ source, options: { ...request, ...options }, needsKey, result, timings });
  showBoxes(result);
}

function showNoAnswer(phase) {
  byId("status").textContent = phase === "working" ? "Detecting…" : "";
  showRows([], "Detections will be listed here.");
  showReport(null);
  showBoxes(null);
}

function whyNone(everything, { threshold, label }) {
  const [best] = ofClass(everything, label);
  if (!best) return label ? `No ${label} was found.` : "Nothing was found.";
  const nearest = `The best is ${best.label}, at ${best.score.toFixed(2)}.`;
  return `No score is above ${threshold.toFixed(2)}. ${nearest}`;
}
