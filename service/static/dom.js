// Small helpers for building the page. Names and messages only ever enter it as text.

const GOLDEN_ANGLE = 137; // Steps of this many degrees give neighbouring classes far-apart hues.

export const byId = (id) => document.getElementById(id);

/** A new element. Children that are strings become text, never HTML. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** A bar that is filled to a share between 0 and 1. */
export function bar(tag, share) {
  const node = element(tag, "bar");
  node.style.setProperty("--share", `${100 * share}%`);
  return node;
}

/** Give a node the colour of a detection's class, which is the one that `/draw` uses. */
export function paint(node, detection) {
  node.style.setProperty("--colour", `hsl(${(detection.class_id * GOLDEN_ANGLE) % 360} 85% 72%)`);
}
