// Labels, file names and errors reach the page through textContent only, never as HTML.
const $ = (id) => document.getElementById(id);
const element = (tag, textContent = "") =>
  Object.assign(document.createElement(tag), { textContent });
const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

let file;
let pending = new AbortController();

async function call(path, options = {}) {
  const key = $("key").value;
  const response = await fetch(path, { ...options, headers: key ? { "X-API-Key": key } : {} });
  if (response.status === 401) $("key-field").hidden = false;
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

function report(error) {
  if (error.name !== "AbortError") $("status").textContent = `Error: ${error.message}`;
}

async function describeModel() {
  const model = await (await call("model")).json();
  $("model").textContent = [model.name, model.device, model.engine, model.precision].join(" · ");
  const names = [...new Set(model.labels)].sort();
  $("label").replaceChildren(new Option("All classes", ""), ...names.map((n) => new Option(n, n)));
  $("status").textContent = "";
}

function outline({ xmin, ymin, xmax, ymax }, { width, height }) {
  const box = element("div");
  const edges = [ymin / height, 1 - xmax / width, 1 - ymax / height, xmin / width];
  box.style.inset = edges.map((share) => `${100 * share}%`).join(" ");
  return box;
}

function show(result, serverTiming) {
  const { image, detections, proposals = [] } = result;
  const labelled = detections.map(({ box, label, score, class_id }) => {
    const drawn = outline(box, image);
    drawn.className = "detection";
    drawn.style.setProperty("--colour", `hsl(${(class_id * 137) % 360} 90% 65%)`);
    drawn.append(element("span", `${label} ${score.toFixed(2)}`));
    return drawn;
  });
  $("boxes").replaceChildren(...proposals.map((p) => outline(p.box, image)), ...labelled.reverse());
  $("frame").style.setProperty("--aspect", image.width / image.height);
  $("frame").hidden = false;
  $("hint").hidden = true;
  $("status").textContent =
    `${detections.length}${result.truncated ? "+" : ""} found in ${image.width}×${image.height}`;
  const stages = serverTiming.split(", ").map((entry) => entry.split(";dur="));
  $("timings").replaceChildren(
    ...stages.flatMap(([name, ms]) => [element("dt", name), element("dd", `${ms} ms`)]),
  );
  $("json").textContent = JSON.stringify(result, null, 2);
}

async function detect() {
  if (!file) return;
  const url = new URL("detect", location.href);
  url.searchParams.set("score_threshold", $("threshold").value);
  if ($("label").value) url.searchParams.set("labels", $("label").value);
  if ($("proposals").checked) url.searchParams.set("proposals", "true");
  const key = $("key").value ? ' -H "X-API-Key: $FRCNN_API_KEY"' : "";
  $("curl").textContent =
    `curl${key} --data-binary ${shellQuote(`@${file.name}`)} ${shellQuote(url.href)}`;

  pending.abort();
  pending = new AbortController();
  $("status").textContent = "Detecting…";
  const response = await call(url, { method: "POST", body: file, signal: pending.signal });
  show(await response.json(), response.headers.get("Server-Timing"));
}

// Browsers show no TIFF or HEIC and ignore a WebP's EXIF rotation, so the service renders all but
// JPEG, at a threshold that lets no box through.
async function viewable(image) {
  const [first, second] = new Uint8Array(await image.slice(0, 2).arrayBuffer());
  if (first === 0xff && second === 0xd8) return image;
  return (await call("draw?score_threshold=1", { method: "POST", body: image })).blob();
}

async function choose(chosen) {
  if (!chosen) return;
  file = chosen;
  $("frame").hidden = true;
  $("hint").hidden = false;
  const picture = await viewable(chosen);
  if (file !== chosen) return;
  URL.revokeObjectURL($("photo").src);
  $("photo").src = URL.createObjectURL(picture);
  await detect();
}

$("pick").onclick = () => $("file").click();
$("file").onchange = () => choose($("file").files[0]).catch(report);
$("sample").onclick = async () =>
  choose(new File([await (await fetch("static/sample.jpg")).blob()], "coffee.jpg")).catch(report);
document.onpaste = (event) => choose(event.clipboardData.files[0]).catch(report);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  choose(event.dataTransfer.files[0]).catch(report);
};
$("threshold").oninput = () => ($("threshold-value").value = $("threshold").valueAsNumber.toFixed(2));
for (const id of ["threshold", "label", "proposals"]) $(id).onchange = () => detect().catch(report);
$("key").onchange = () => describeModel().then(() => choose(file)).catch(report);
describeModel().catch(report);
