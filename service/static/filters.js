// The page asks once for everything, and then filters that answer as the service would have.

const DEFAULT_LIMIT = 100; // The service's own `max_detections`.
const MAX_LISTED = 1000; // More rows than this would make the slider lag.

/** The options of the one request. The threshold is the lowest that the slider has. */
export const EVERYTHING = { score_threshold: 0.05, max_detections: 10000, proposals: true };

/** The detections of a class, or of all classes if `label` is empty. */
export function ofClass(everything, label) {
  return everything.detections.filter((detection) => !label || detection.label === label);
}

/** The result for some filters, and the query options that would get it from the service. */
export function applyFilters(everything, { threshold, label, proposals }) {
  const passing = ofClass(everything, label).filter(({ score }) => score > threshold);
  const cutByService = everything.truncated && everything.detections.at(-1).score > threshold;
  const result = {
    ...everything,
    detections: passing.slice(0, MAX_LISTED),
    truncated: cutByService || passing.length > MAX_LISTED,
  };
  if (!proposals) delete result.proposals;

  const options = { score_threshold: threshold, labels: label, proposals };
  if (passing.length > DEFAULT_LIMIT) options.max_detections = MAX_LISTED;
  return { result, options };
}
