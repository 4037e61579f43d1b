// What the dialog says before each action, and the order that it then sends.

import { nameOf, whoIs } from "./activity.js";
import { html } from "./dom.js";
import { count } from "./words.js";

const ASKED_AGAIN = "If that may lose commits, nothing is done until you have accepted the loss.";
const FAILOVERS = {
  builtin: `The standby with the most WAL is promoted. ${ASKED_AGAIN}`,
  command: `failover_command runs, if one is set; otherwise writes stop. ${ASKED_AGAIN}`,
  follow: "Writes wait until another manager promotes a standby.",
};

const ask = (title, label, order, ...paragraphs) => ({ title, label, order, paragraphs: paragraphs.filter(Boolean) });
const pinnedIn = (pools) => pools.reduce((sum, pool) => sum + pool.pinned, 0);

/** The epoch ties the order to the cluster that the explanation describes. */
const onNode = (action, node, cluster) => ({ action, node, confirm_epoch: cluster.epoch });

function attach(subject, { cluster }) {
  const served = cluster.nodes.some(({ id, serving }) => id === cluster.primary && serving);
  const effect = served
    ? "It gets statements again, provided that it answers and follows the primary."
    : `No primary is serving, so this node may become the primary. ${ASKED_AGAIN}`;
  return ask(`Attach node ${subject}?`, "Attach", onNode("attach", Number(subject), cluster), effect);
}

function detach(subject, { cluster }) {
  const node = Number(subject);
  const order = onNode("detach", node, cluster);
  if (!cluster.nodes.some(({ id, status }) => id !== node && status !== "down")) {
    return ask(`Detach node ${node}, the last one?`, "Detach", order, "No node can take over. Every statement fails until one is attached.");
  }
  if (node === cluster.primary) {
    return ask(`Detach node ${node}, the primary?`, "Detach and fail over", order, `This is a failover. ${FAILOVERS[cluster.failover_method]}`);
  }
  return ask(`Detach node ${node}?`, "Detach", order, "Its reads go to the other nodes. The server itself keeps running.");
}

function switchover(subject, { cluster, pools }) {
  const elsewhere = new Set(cluster.clusters.flatMap(({ databases }) => databases));
  const pinned = pinnedIn(pools.filter(({ database }) => !elsewhere.has(database)));
  return ask(
    `Make node ${subject} the primary?`, "Switch over", onNode("switchover", Number(subject), cluster),
    `Writes pause until node ${subject} has caught up, and none is lost. Node ${cluster.primary} is then detached.`,
    `Pinned sessions will end, since their state is on node ${cluster.primary}. This proxy has ${pinned || "none"} now.`,
    "Once it has begun, a switchover cannot be cancelled.",
  );
}

function onClient(action, subject, { activity, pinned }) {
  const client = activity.clients.find(({ id }) => id === subject);
  const idle = pinned.find(({ id }) => String(id) === subject);
  const who = client ?? { ...idle, id: subject, ours: true, application: idle?.application_name };
  const about = [html("b", nameOf(who)), html("div.quiet", whoIs(who)), who.statement && html("code.statement", who.statement)];
  const order = { action, client: Number(subject) };
  if (action === "cancel") {
    const effect = "The statement that it is running when you confirm fails. It stays connected, and a transaction that it has open can only be rolled back.";
    return ask(`Cancel the statement of client ${subject}?`, "Cancel the statement", order, about, effect);
  }
  return ask(`End client ${subject}?`, "End the client", order, about, "Its connection is closed, its open transaction is rolled back, and its locks are released.");
}

const databases = (subject) => (subject ? `the database ${subject}` : "all databases");
const members = (cluster) => cluster.watchdog && "This holds for every member.";

function pause(subject, { cluster, pools }) {
  const pinned = pinnedIn(pools.filter(({ database }) => !subject || database === subject));
  return ask(
    `Pause ${databases(subject)}?`, "Pause", { action: "pause", database: subject || null },
    "Open transactions finish, and the server connections close. New statements wait until you resume, or fail after query_wait_timeout.",
    !subject && "No failover happens meanwhile.",
    pinned > 0 && `The connections of ${count(pinned, "pinned client")} stay open.`,
    members(cluster),
  );
}

function resume(subject, { cluster }) {
  const order = { action: "resume", database: subject || null };
  return ask(`Resume ${databases(subject)}?`, "Resume", order, "The statements that have been waiting go to the servers.", members(cluster));
}

function reload() {
  const effect = "This proxy reads its configuration files again, and no client is disconnected. If a file has an error, the old settings stay in force.";
  return ask("Reload the configuration?", "Reload", { action: "reload" }, effect);
}

function signIn() {
  const effect = "You then see the text of statements, and can cancel, end, pause, resume and reload without giving the password again.";
  return ask("Sign in", "Sign in", { action: "sign-in" }, effect);
}

export const QUESTIONS = {
  attach, detach, switchover, pause, resume, reload,
  cancel: (subject, status) => onClient("cancel", subject, status),
  end: (subject, status) => onClient("end", subject, status),
  "sign-in": signIn,
};
