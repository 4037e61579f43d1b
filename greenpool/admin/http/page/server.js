// Requests to greenpool, with the token of whoever has signed in. It lasts until the tab is closed.

const PATIENCE = 15000;
const KEY = `greenpool token ${location.pathname}`;

let token = stored((storage) => storage.getItem(KEY));

/** A browser may be set to refuse all storage. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const hasToken = () => Boolean(token);

export function setToken(value) {
  token = value;
  stored((storage) => (value ? storage.setItem(KEY, value) : storage.removeItem(KEY)));
}

const headers = () => (token ? { "Greenpool-Token": token } : {});

/** Throws an Error whose message is fit to be shown. */
export async function getStatus() {
  const asked = token;
  let response, text;
  try {
    response = await fetch("api/status", { headers: headers(), signal: AbortSignal.timeout(PATIENCE) });
    text = await response.text();
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? `no reply came in ${PATIENCE / 1000} s` : "it has stopped, or cannot be reached from here");
  }
  const kind = response.headers.get("Content-Type") ?? "";
  if (response.ok && kind.startsWith("application/json")) {
    const status = JSON.parse(text);
    if (asked && asked === token && !status.user) setToken(null);
    return status;
  }
  throw new Error(kind.startsWith("text/plain") ? text : `something on the way to it answered with the status ${response.status}`);
}

/** The status code, which is 0 if no answer came, and the text. */
export async function post(path, body = {}) {
  const request = { method: "POST", headers: { ...headers(), "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(path, request);
    if (!response.headers.get("Content-Type")?.startsWith("text/html")) return [response.status, await response.text()];
  } catch {
    // as for a reverse proxy's own page
  }
  return [0, "greenpool did not answer, and may or may not have acted; look at the events"];
}
