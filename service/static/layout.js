// Where each box's label goes: inside the picture, on no other label, and over no small object.
// `/draw` follows the same rules, in model/imaging/label_layout.py. Everything is in CSS pixels,
// and a rectangle is {x, y, width, height}.

const OUTLINE = 2; // The thickness of a box's outline, which lies outside it.
const SMALL_SIDE = 4; // A box is small if its area is under a square of this many label heights.
const REACH = 8; // The farthest that a label may stand from its box, in label heights.
const MAX_LABELS = 100; // Only the best boxes get one, which keeps the slider quick.
const MAX_SHARE = 0.3; // Once labels take this share of the picture, the rest are numbers.

const area = ({ width, height }) => width * height;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function overlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

function grown({ x, y, width, height }, margin) {
  return { x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin };
}

/** A rectangle of some size at a corner, moved into the picture. */
function within(picture, [x, y], { width, height }) {
  return {
    x: clamp(x, 0, picture.width - width),
    y: clamp(y, 0, picture.height - height),
    width,
    height,
  };
}

/** Corners along a box's edges, the most usual first: above, just inside, below, and beside. */
function* touching(box, { width, height }) {
  const [right, bottom] = [box.x + box.width, box.y + box.height];
  for (const y of [box.y - height, box.y, bottom, bottom - height]) {
    yield [box.x, y];
    yield [right - width, y];
  }
  for (const y of [box.y, bottom - height]) {
    yield [right, y];
    yield [box.x - width, y];
  }
}

/** Corners on ever wider rings around a box. */
function* nearby(box, { width, height }) {
  const x = box.x + (box.width - width) / 2;
  const y = box.y + (box.height - height) / 2;
  for (let gap = height / 2; gap < REACH * height; gap += height / 2) {
    const [above, below] = [box.y - height - gap, box.y + box.height + gap];
    const [before, after] = [box.x - width - gap, box.x + box.width + gap];
    yield* [[x, above], [x, below], [after, y], [before, y]];
    for (const shift of [width / 2, -width / 2, width, -width]) {
      yield* [[x + shift, above], [x + shift, below]];
    }
    yield* [[after, above], [before, above], [after, below], [before, below]];
  }
}

/**
 * Find room for labels. Each item has a `box`, and the sizes of its `tag` and of its `number`,
 * which stands in for a tag that has no room. Returns, for each item, {kind, spot} or undefined.
 */
export function placeLabels(items, picture) {
  const isSmall = ({ box, tag }) => area(box) < (SMALL_SIDE * tag.height) ** 2;
  const taken = items.filter(isSmall).map(({ box }) => box);
  const places = new Map();

  function place(item, kind, corners) {
    const size = item[kind];
    if (places.has(item) || size.width > picture.width || size.height > picture.height) return;
    for (const corner of corners(grown(item.box, OUTLINE), size)) {
      const spot = within(picture, corner, size);
      if (taken.some((other) => overlap(spot, other))) continue;
      taken.push(spot);
      places.set(item, { kind, spot });
      return;
    }
  }

  const numbered = items.slice(0, MAX_LABELS);
  const tagged = [];
  let room = MAX_SHARE * area(picture);
  for (const item of numbered) {
    room -= area(item.tag);
    if (room > 0) tagged.push(item);
  }

  // Small boxes have the fewest spots, so they choose first. No label moves away from its box
  // until every other has had the chance to touch its own.
  for (const [kind, group] of [["tag", tagged], ["number", numbered]]) {
    group.sort((a, b) => area(a.box) - area(b.box));
    for (const corners of [touching, nearby]) {
      for (const item of group) place(item, kind, corners);
    }
  }
  return items.map((item) => places.get(item));
}

/** The spot above a box, whatever lies there. */
export function usualSpot(box, size, picture) {
  const [corner] = touching(grown(box, OUTLINE), size);
  return within(picture, corner, size);
}

/** The two ends of a line from a label to its box, or null if they touch. */
export function leaderBetween(spot, box) {
  if (overlap(spot, grown(box, OUTLINE + 1))) return null;
  const nearest = (from, to) => ({
    x: clamp(to.x + to.width / 2, from.x, from.x + from.width),
    y: clamp(to.y + to.height / 2, from.y, from.y + from.height),
  });
  return [nearest(spot, box), nearest(box, spot)];
}
