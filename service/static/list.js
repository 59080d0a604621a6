// The list of detections, and its tie to the boxes: pointing at either picks out both.

import { bar, byId, element, paint } from "./dom.js";
import { detectionAt } from "./overlay.js";

const list = byId("rows");
const boxes = byId("boxes");

/** List some detections. If there are none, `otherwise` is shown. */
export function showRows(detections, otherwise) {
  list.replaceChildren(...detections.map(row));
  list.hidden = detections.length === 0;
  byId("no-rows").hidden = detections.length > 0;
  byId("no-rows").textContent = otherwise;
}

function row(detection, index) {
  const node = element(
    "li",
    "row",
    element("span", "rank", String(index + 1)),
    element("span", "name", detection.label),
    bar("span", detection.score),
    element("span", "score", detection.score.toFixed(2)),
  );
  node.dataset.index = index;
  node.tabIndex = index === 0 ? 0 : -1; // The list is one stop for Tab; the arrows move inside it.
  paint(node, detection);
  return node;
}

function indexOfRow(node) {
  const found = node?.closest(".row");
  return found ? Number(found.dataset.index) : null;
}

/** Pick out a detection's row and box. With null, go back to the row that has the focus, if any. */
function pickOut(index) {
  index ??= indexOfRow(document.activeElement);
  for (const node of [...list.children, ...boxes.children]) {
    node.classList.toggle("active", Number(node.dataset.index) === index);
  }
}

/** Scroll the list to a row. Unlike `scrollIntoView`, this leaves the page where it is. */
function reveal(index) {
  const { offsetTop, offsetHeight } = list.children[index];
  const least = offsetTop + offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, least), offsetTop);
}

list.addEventListener("pointermove", (event) => pickOut(indexOfRow(event.target)));
list.addEventListener("pointerleave", () => pickOut(null));
list.addEventListener("focusout", () => pickOut(null));
list.addEventListener("focusin", (event) => {
  if (event.target === list) return;
  for (const node of list.children) node.tabIndex = node === event.target ? 0 : -1;
  pickOut(null);
});
list.addEventListener("keydown", (event) => {
  const next = {
    ArrowDown: event.target.nextElementSibling,
    ArrowUp: event.target.previousElementSibling,
    Home: list.firstElementChild,
    End: list.lastElementChild,
  }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  next?.focus();
});

boxes.addEventListener("pointerleave", () => pickOut(null));
boxes.addEventListener("pointermove", (event) => {
  const index = detectionAt(event);
  pickOut(index);
  if (index !== null) reveal(index);
});
boxes.addEventListener("click", (event) => {
  const index = detectionAt(event);
  if (index === null) return;
  list.children[index].focus({ preventScroll: true });
  reveal(index);
});
