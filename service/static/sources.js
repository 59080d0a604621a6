// The ways to give the page an image: the file picker, the sample, dropping and pasting.

import { byId } from "./dom.js";

/** Call `listener` with {origin, name, file} for each new image. The sample has no file yet. */
export function onImage(listener) {
  const give = (origin, file) => file && listener({ origin, name: file.name, file });
  const showDragging = (dragging) => byId("stage").classList.toggle("dragging", dragging);

  byId("sample").addEventListener("click", () => {
    listener({ origin: "sample", name: "sample.jpg" });
  });
  byId("pick").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    give("file", target.files[0]);
    target.value = ""; // Otherwise, choosing the same file again would not count as a change.
  });
  document.addEventListener("paste", (event) => give("clipboard", event.clipboardData.files[0]));
  document.addEventListener("dragleave", () => showDragging(false));
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    showDragging(true);
  });
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    showDragging(false);
    give("file", event.dataTransfer.files[0]);
  });
}
