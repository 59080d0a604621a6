// Calls to the service. Every URL is relative, so the page works under any path prefix.

export const SAMPLE_PATH = "static/sample.jpg";

const TITLES = {
  413: "The image is too large",
  415: "This file is not an image that the server reads",
  422: "This image could not be searched",
  500: "The server failed",
  503: "The server cannot take the request now",
};

/** A failure in words for the user. `status` is the HTTP status, if the service gave one. */
export class Failure extends Error {
  constructor(title, detail, status = null) {
    super(detail);
    this.title = title;
    this.status = status;
  }
}

/** The full URL of a route. Options that are empty or false are left out. */
export function urlOf(path, options = {}) {
  const url = new URL(path, location.href);
  url.search = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  return url.href;
}

/** The calls of one attempt, which `signal` abandons together. */
export class Api {
  constructor(key, signal) {
    this.key = key;
    this.signal = signal;
  }

  async models() {
    const { body } = await this.#call(urlOf("models"), "application/json");
    return JSON.parse(await body.text());
  }

  async sample() {
    const { body } = await this.#call(urlOf(SAMPLE_PATH), "image/jpeg");
    return body;
  }

  /**
   * The image as the model sees it, drawn at a threshold that lets no box through. Browsers show
   * no TIFF or HEIC, and ignore some kinds of rotation, so the file itself would not do.
   */
  async picture(file, model) {
    const url = urlOf("draw", { model, score_threshold: 1 });
    const { body } = await this.#call(url, "image/jpeg", file);
    return body;
  }

  /** The result, and the milliseconds that each stage took. */
  async detect(file, options) {
    const { body, headers } = await this.#call(urlOf("detect", options), "application/json", file);
    const stages = (headers.get("Server-Timing") ?? "").matchAll(/([\w-]+);dur=([\d.]+)/g);
    return {
      result: JSON.parse(await body.text()),
      timings: Array.from(stages, ([, name, ms]) => ({ name, ms: Number(ms) })),
    };
  }

  async #call(url, expectedType, file = null) {
    if (/[^\x20-\xff]/.test(this.key)) {
      throw new Failure("The key was not sent", "No HTTP header can hold it.", 401);
    }
    const request = {
      method: file ? "POST" : "GET",
      headers: this.key ? { "X-API-Key": this.key } : {},
      body: file,
      signal: this.signal,
    };
    let response, body;
    try {
      response = await fetch(url, request);
      body = await response.blob();
    } catch {
      throw await whyNoAnswer(file);
    }
    if (!response.ok || !body.type.startsWith(expectedType)) throw await whyRefused(response, body);
    return { body, headers: response.headers };
  }
}

/** A browser gives the same error for a file that it cannot read as for a lost connection. */
async function whyNoAnswer(file) {
  const title = "The server cannot be reached";
  if (!file) return new Failure(title, "Check that it is running, and that you are connected.");
  try {
    await file.stream().getReader().read();
  } catch {
    const detail = "It is a folder, or it has been changed or moved. Choose the image again.";
    return new Failure("The file cannot be read", detail);
  }
  return new Failure(title, "It has stopped, or it hung up because the file is too large.");
}

/** The service explains itself in problem JSON. Any other answer comes from a proxy. */
async function whyRefused({ status }, body) {
  if (body.type.startsWith("application/problem+json")) {
    const { detail } = JSON.parse(await body.text());
    const title = TITLES[status] ?? "The server refused the request";
    return new Failure(title, `The server says: ${detail}`, status);
  }
  if (status === 413) return new Failure(TITLES[413], "A proxy refused it, with HTTP 413.");
  return new Failure(
    "The server did not answer",
    `A proxy answered in its place, with HTTP ${status}. The server may be stopped or starting.`,
  );
}
