// The clients that are busy or in another's way, with what each waits for.

import { blockersOf, chains } from "./chains.js";
import { badge, button, byId, html, nothing, show } from "./dom.js";
import { capital, count, duration, prose, sentence, whole } from "./words.js";

const COUNTS = [
  ["active", "good", "running"],
  ["idle in transaction", "plain", "idle in transaction"],
  ["locked", "bad", "waiting for a lock"],
  ["waiting", "warn", "waiting for a connection"],
  ["queued", "warn", "waiting to log in"],
];
const NAMED = 2;
const REMEMBERED = 8; // refreshes for which the list keeps its height, so that the page below does not jump

const heights = [];

export const nameOf = (client) => client.application || (client.ours ? `Client ${client.id}` : capital(client.id));

export const awaitsServerToLogIn = (client) => client.state === "queued" && client.wait !== "login";

export function whoIs(client) {
  const from = client.address && `from ${client.address === "unix" ? "a Unix socket" : client.address}`;
  const serviceClass = client.class && client.class !== "default" && `class ${client.class}`;
  return [client.user && `${client.user} on ${client.database}`, serviceClass, from].filter(Boolean).join(", ");
}

export function signInLink(what) {
  const link = button("sign-in", "Sign in", what, `Sign in to see ${what}`);
  link.className = "link";
  return html("span.quiet", link, ` to see ${what}.`);
}

function state(client) {
  if (client.wait) return [client.wait === "lock" ? "bad" : "warn", client.wait === "lock" ? "blocked" : "waiting", client.wait_seconds];
  if (client.state === "active") return ["good", "running", client.state_seconds];
  return [client.state?.startsWith("idle in") && client.state_seconds >= 1 ? "warn" : "plain", client.state ?? "state not known", client.state_seconds];
}

function blockedBy(client, blockers) {
  const names = blockers(client).slice(0, NAMED).map(nameOf);
  const more = client.blocked_by.length > names.length ? " and others" : "";
  return names.length ? `, behind ${[...new Set(names)].join(", ")}${more}` : "";
}

function row({ client, depth, behind }, blockers) {
  const [tone, word, seconds] = state(client);
  const place = [client.ours && client.application && `client ${client.id}`, client.node !== null && `node ${client.node}`, client.backend_pid && `pid ${client.backend_pid}`];
  const busy = client.state === "active" || client.state === "waiting";
  return html(
    `li.depth${depth}`,
    { "data-client": client.id },
    html(
      "div.who",
      html("div", html("b", nameOf(client)), " ", !depth && behind > 0 && badge("bad", `blocks ${whole(behind)}`)),
      html("div.quiet", whoIs(client)),
      html("div.quiet", capital(place.filter(Boolean).join(", "))),
    ),
    html(
      "div",
      html("div", badge(tone, word), seconds !== null && ` for ${duration(seconds)}`),
      client.wait && html("div.quiet", `Waits for ${client.waits_for}${blockedBy(client, blockers)}`),
      client.transaction_seconds - client.state_seconds >= 1 && html("div.quiet", `Its transaction began ${duration(client.transaction_seconds)} ago`),
      client.pin && html("div.quiet", `Pinned by ${client.pin}`),
      !client.ours && html("div.quiet", "Not a client of this proxy"),
    ),
    html("div", client.statement && html("code.statement", { title: client.statement }, client.statement)),
    html(
      "div.buttons",
      client.ours && busy && button("cancel", "Cancel", client.id, `Cancel the statement of client ${client.id}`),
      client.ours && !awaitsServerToLogIn(client) && button("end", "End", client.id, `End client ${client.id}`),
    ),
  );
}

export function showActivity({ activity, user }) {
  const { clients, counts, omitted, problems } = activity;
  const blockers = blockersOf(clients);
  show(
    "activity-counts",
    !user && clients.length > 0 && signInLink("the statements"),
    COUNTS.filter(([key]) => counts[key]).map(([key, tone, words]) => badge(tone, `${whole(counts[key])} ${words}`)),
  );
  show(
    "activity",
    html(
      "div",
      html("div", problems.map((problem) => html("p.warn-text", prose(sentence(problem))))),
      clients.length ? html("ul", chains(clients).map((link) => row(link, blockers))) : nothing("No client is busy."),
      omitted > 0 && nothing(`SHOW ACTIVITY has ${count(omitted, "more client")}.`),
    ),
  );
  const list = byId("activity");
  heights.push(list.firstChild.offsetHeight);
  heights.splice(0, heights.length - REMEMBERED);
  list.style.height = `${Math.max(...heights) + 1}px`;
}
