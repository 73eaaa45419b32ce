// Requests to the service. URLs are relative, so the page works under any path prefix.

const UNREACHABLE_MESSAGE = "The service cannot be reached. Check the connection, and try again.";
const TRANSIENT_STATUSES = [0, 429, 502, 503, 504, 507]; // 0 is a network error or a timeout.
const [INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS, ATTEMPT_TIMEOUT_MS] = [250, 4000, 60_000];

// Set by session.js: the key that this tab signed in with, and a function that resolves once it has signed in again.
export const authentication = { keyId: null, renewSession: null };

export class ApiError extends Error {
  constructor(status, problem, retryAfterSeconds) {
    super(problem?.detail ?? (status ? `The service responded with status ${status}.` : UNREACHABLE_MESSAGE));
    Object.assign(this, { status, retryAfterSeconds });
  }
}

// Options: body (FormData, or a value sent as JSON), signal, headers, keepalive, timeoutMs, asBytes,
// onprogress(fraction), and renew (false to throw on status 401 instead of asking the user to sign in).
export async function sendRequest(method, path, { body, headers, renew = true, ...options } = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const request = {
    ...options,
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: {
      "X-Editrules-Page": "1", // The CSRF guard: another origin cannot set a custom header.
      ...(authentication.keyId && { "X-Editrules-Key-Id": authentication.keyId }),
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
  };
  for (;;) {
    const transport = options.onprogress ? sendWithProgress : sendWithFetch;
    const { status, bytes, retryAfter } = await transport(`v1/${path}`, request);
    options.signal?.throwIfAborted();
    const isSuccess = status >= 200 && status < 300;
    if (isSuccess && options.asBytes) return bytes;
    const text = new TextDecoder().decode(bytes ?? undefined);
    if (isSuccess) return text ? JSON.parse(text) : null;
    const error = new ApiError(status, text.startsWith("{") ? JSON.parse(text) : null, Number(retryAfter));
    if (status !== 401 || !renew) throw error;
    await authentication.renewSession();
  }
}

export const getJson = (path, signal) => sendRequest("GET", path, { signal });

export const postJson = (path, body, signal) => sendRequest("POST", path, { body, signal });

async function sendWithFetch(url, { method, body, headers, keepalive, signal, timeoutMs }) {
  const signals = [signal, timeoutMs && AbortSignal.timeout(timeoutMs)].filter(Boolean);
  try {
    const response = await fetch(url, { method, body, headers, keepalive, signal: AbortSignal.any(signals) });
    const bytes = await response.arrayBuffer();
    return { status: response.status, bytes, retryAfter: response.headers.get("Retry-After") };
  } catch {
    return { status: 0 };
  }
}

// fetch does not report upload progress.
async function sendWithProgress(url, { method, body, headers, signal, onprogress }) {
  const request = new XMLHttpRequest();
  request.open(method, url);
  request.responseType = "arraybuffer";
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = (event) => onprogress(event.loaded / event.total);
  signal.throwIfAborted();
  signal.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  return { status: request.status, bytes: request.response };
}

// Repeats a request while the service is still indexing a large file. Each attempt blocks on the server.
export async function retryWhilePreparing(request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error.status !== 503 || !error.message.includes("being prepared")) throw error;
    }
  }
}

// Repeats an idempotent request until the service gives a definite response. Calls onretry(error) before each delay.
export async function sendWithRetry(method, path, { onretry, ...options }) {
  for (let delayMs = INITIAL_RETRY_DELAY_MS; ; delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)) {
    try {
      return await sendRequest(method, path, { ...options, timeoutMs: ATTEMPT_TIMEOUT_MS });
    } catch (error) {
      if (!TRANSIENT_STATUSES.includes(error.status)) throw error;
      onretry?.(error);
      await sleep(Math.max(delayMs, 1000 * (error.retryAfterSeconds || 0)));
    }
  }
}

export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

// crypto.randomUUID is available only under TLS and on loopback.
export const createIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
