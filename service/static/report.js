// What lies under the picture: the curl line, the JSON that it gives, and the timings.

import { SAMPLE_PATH, urlOf } from "./api.js";
import { bar, byId, element } from "./dom.js";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Show {source, options, needsKey, result, timings}, or nothing for null. */
export function showReport(report) {
  byId("report").hidden = !report;
  byId("curl").textContent = report ? curlLine(report) : "";
  byId("curl-note").textContent = report ? curlNote(report) : "";
  byId("json").textContent = report ? JSON.stringify(report.result, null, 2) : "";
  byId("timings").replaceChildren(...timingRows(report?.timings ?? []));
  byId("copy").textContent = "Copy";
}

function curlLine({ source, options, needsKey }) {
  const curl = needsKey ? 'curl -H "X-API-Key: $FRCNN_API_KEY"' : "curl";
  const url = shellQuote(urlOf("detect", options));
  if (source.origin === "sample") {
    return `curl -s ${shellQuote(urlOf(SAMPLE_PATH))} |\n  ${curl} --data-binary @- ${url}`;
  }
  const path = source.name === "-" ? "./-" : source.name; // To curl, "@-" is standard input.
  return `${curl} --data-binary ${shellQuote(`@${path}`)} ${url}`;
}

function curlNote({ source, needsKey }) {
  const where = {
    sample: "",
    file: "Run it in the folder that holds the image.",
    clipboard: `Save the pasted image as ${source.name} first.`,
  }[source.origin];
  return needsKey ? `${where} Set FRCNN_API_KEY to your key.` : where;
}

function timingRows(timings) {
  const longest = Math.max(...timings.map(({ ms }) => ms));
  return timings.flatMap(({ name, ms }) => [
    element("dt", "", name),
    bar("dd", ms / longest),
    element("dd", "", `${ms.toFixed(1)} ms`),
  ]);
}

// Browsers offer the clipboard only over HTTPS and on localhost. Elsewhere, a click selects it.
byId("copy").hidden = !navigator.clipboard;
byId("copy").addEventListener("click", () =>
  navigator.clipboard.writeText(byId("curl").textContent).then(
    () => (byId("copy").textContent = "Copied"),
    () => getSelection().selectAllChildren(byId("curl")),
  ),
);
