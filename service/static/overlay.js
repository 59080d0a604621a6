// The boxes and labels that lie over the picture.

import { byId, element, paint } from "./dom.js";
import { leaderBetween, placeLabels, usualSpot } from "./layout.js";

let shown = null;

/** Draw a result's boxes, or none for null. */
export function showBoxes(result) {
  shown = result;
  const proposals = (result?.proposals ?? []).map(({ box }) => outline("proposal", box));
  byId("proposal-boxes").replaceChildren(...proposals);

  const nodes = (result?.detections ?? []).map(labelledOutline);
  byId("boxes").replaceChildren(...nodes.toReversed()); // The best end up on top.
  arrangeLabels(nodes);
}

/** The index of the detection whose label is under a pointer, or else of the smallest box there. */
export function detectionAt({ clientX, clientY }) {
  const under = document.elementsFromPoint(clientX, clientY);
  const label = under.find((node) => node.matches(".tag, .number"));
  const boxes = under.filter((node) => node.matches(".detection"));
  boxes.sort((a, b) => a.offsetWidth * a.offsetHeight - b.offsetWidth * b.offsetHeight);
  const node = label?.parentElement ?? boxes[0];
  return node ? Number(node.dataset.index) : null;
}

function outline(className, { xmin, ymin, xmax, ymax }) {
  const { width, height } = shown.image;
  const node = element("div", className);
  const edges = [ymin / height, 1 - xmax / width, 1 - ymax / height, xmin / width];
  node.style.inset = edges.map((share) => `${100 * share}%`).join(" ");
  return node;
}

function labelledOutline(detection, index) {
  const node = outline("detection", detection.box);
  const name = element("span", "name", detection.label);
  node.append(
    element("span", "tag", name, ` ${detection.score.toFixed(2)}`),
    element("span", "number", String(index + 1)),
  );
  node.dataset.index = index;
  paint(node, detection);
  return node;
}

/** Measure all the labels and only then move them, so that the browser lays the page out once. */
function arrangeLabels(nodes) {
  const picture = byId("boxes").getBoundingClientRect();
  const items = nodes.map((node) => {
    const { x, y, width, height } = node.getBoundingClientRect();
    return {
      box: { x: x - picture.x, y: y - picture.y, width, height },
      tag: node.querySelector(".tag").getBoundingClientRect(),
      number: node.querySelector(".number").getBoundingClientRect(),
    };
  });

  for (const [index, place] of placeLabels(items, picture).entries()) {
    const node = nodes[index];
    const { box, tag } = items[index];
    if (place?.kind !== "number") node.querySelector(".number").remove();
    if (place?.kind !== "tag") {
      node.classList.add("crowded");
      moveTo(node.querySelector(".tag"), usualSpot(box, tag, picture), box);
    }
    if (place) {
      moveTo(node.querySelector(`.${place.kind}`), place.spot, box);
      const ends = leaderBetween(place.spot, box);
      if (ends) node.append(leader(ends, box));
    }
  }
}

/** Put a box's child at a point of the picture. */
function moveTo(child, { x, y }, box) {
  child.style.left = `${x - box.x}px`;
  child.style.top = `${y - box.y}px`;
}

function leader([from, to], box) {
  const line = element("span", "leader");
  moveTo(line, from, box);
  line.style.width = `${Math.hypot(to.x - from.x, to.y - from.y)}px`;
  line.style.rotate = `${Math.atan2(to.y - from.y, to.x - from.x)}rad`;
  return line;
}

new ResizeObserver(() => showBoxes(shown)).observe(byId("frame"));
