// The first thing to read: whether all is well, and if not, what is wrong.

import { awaitsServerToLogIn, nameOf } from "./activity.js";
import { chains } from "./chains.js";
import { html } from "./dom.js";
import { bytes, capital, count, duration, moment, prose, sentence } from "./words.js";

// In seconds
const LONG_WAIT = 1;
const LONG_UNEXPLAINED = 5;
const LONG_IDLE = 60;
const LONG_LAG = 60;
const RECENT = 3600;
const MOST = 3; // lines of one kind

function* ofWrites({ proxy, cluster }) {
  const { writes } = cluster;
  if (cluster.in_progress) yield ["warn", `a ${cluster.in_progress} is under way`];
  if (writes.state !== "served") {
    const planned = proxy.paused === true || cluster.in_progress === "switchover";
    const reason = writes.state === "unknown" ? `writes cannot be checked: ${writes.reason}` : writes.reason;
    yield [writes.state === "stopped" && !planned ? "bad" : "warn", reason, writes.next_step];
  }
  if (proxy.paused.length && writes.state !== "partial") yield ["warn", `paused: ${proxy.paused.join(", ")}`];
}

function* ofProxies({ proxy, cluster }) {
  const { watchdog, patroni } = cluster;
  if (proxy.problem) yield cluster.drained ? ["warn", "this proxy is drained: its health route fails"] : ["bad", proxy.problem];
  if (cluster.watchdog_problem) yield ["bad", cluster.watchdog_problem];
  if (watchdog?.QuorumStatus < 0) {
    const ofEtcd = watchdog.QuorumStatus === -1 ? "etcd does not answer" : "no member leads in etcd";
    yield ["bad", watchdog.Etcd === undefined ? "the watchdog has no quorum, or no leader" : ofEtcd];
  }
  const missing = watchdog && watchdog.RemoteNodeCount - watchdog.AliveNodeCount;
  if (missing > 0) yield ["warn", `out of touch with ${count(missing, watchdog.Etcd === undefined ? "watchdog member" : "member")}`];
  for (const warning of watchdog?.Warnings ?? []) yield ["warn", warning];
  if (patroni?.paused) yield ["warn", "Patroni is paused, so it will not fail over"];
  if (patroni?.problems.length) yield ["warn", `out of touch with ${count(patroni.problems.length, "Patroni member")}`];
}

function trouble(name, node) {
  if (!node.serving) return `${name} is not serving: ${node.note || node.status}`;
  if (node.replay_stopped) return `${name} has stopped replaying WAL, and is ${bytes(node.lag_bytes)} behind`;
  if (node.lag_known && node.lag_seconds >= LONG_LAG) return `${name} is ${duration(node.lag_seconds)} behind the primary`;
  return "";
}

function* ofNodes({ cluster }) {
  for (const node of cluster.nodes) {
    const text = trouble(`node ${node.id}`, node);
    if (text) yield [node.id === cluster.primary ? "bad" : "warn", text];
  }
  for (const other of cluster.clusters) {
    const texts = other.nodes.map((node) => trouble(`${node.host}:${node.port}`, node)).filter(Boolean);
    if (other.problem) yield ["bad", `cluster ${other.name} is not serving: ${other.problem}`];
    else for (const text of texts) yield ["warn", text];
  }
}

function culprit(client) {
  const name = !client.ours ? client.id : `client ${client.id}`;
  const doing = client.state && client.state_seconds !== null ? `, ${client.state} for ${duration(client.state_seconds)}` : "";
  return `${name}${client.application ? ` (${nameOf(client)})` : ""}${doing}`;
}

function* ofClients({ activity, pools }) {
  const links = chains(activity.clients);
  const stuck = links.filter(({ client }) => client.ours && client.wait === "lock" && client.wait_seconds >= LONG_WAIT);
  const roots = [...new Set(stuck.map(({ root }) => root))];
  for (const root of roots.slice(0, MOST)) {
    const waiting = stuck.filter((link) => link.root === root).length;
    yield ["warn", `${count(waiting, "client")} waiting for a lock${root.wait === "lock" ? "" : `: the holder is ${culprit(root)}`}`];
  }
  for (const pool of pools.filter((pool) => pool.longest_wait >= LONG_WAIT).slice(0, MOST)) {
    const waiters = links.filter(({ client, depth }) => depth && client.wait !== "lock" && client.database === pool.database);
    const waiter = waiters.find(({ client }) => client.user === pool.user) ?? waiters[0]; // an entry may force the pool's user
    if (waiter) roots.push(waiter.root);
    const holder = waiter ? `: the main holder is ${culprit(waiter.root)}` : "";
    yield ["warn", `${count(pool.waiting, "client")} waiting for ${pool.database} as ${pool.user}${holder}`];
  }
  const logins = links.filter(({ client }) => awaitsServerToLogIn(client) && client.wait_seconds >= LONG_WAIT);
  if (logins.length) {
    const { client, depth, root } = logins[0];
    const cause = depth ? `the main holder is ${culprit(root)}` : `the first waits for ${client.waits_for}`;
    yield ["warn", `${count(logins.length, "client")} waiting to log in: ${cause}`];
  }
  const ours = activity.clients.filter((client) => client.ours);
  const unconfirmed = ours.filter((client) => client.state === "active" && client.wait === "other" && client.wait_seconds >= LONG_WAIT);
  if (unconfirmed.length) yield ["warn", `${count(unconfirmed.length, "client")} waiting for ${unconfirmed[0].waits_for}`];
  const idle = ours.filter((client) => client.state.startsWith("idle in") && client.state_seconds >= LONG_IDLE && !roots.includes(client));
  if (idle.length) yield ["warn", `${count(idle.length, "transaction")} left open: the oldest is of ${culprit(idle[0])}`];
  const slow = ours.filter((client) => client.state === "active" && !client.wait && client.state_seconds >= LONG_UNEXPLAINED);
  if (slow.length && activity.problems.length) yield ["warn", `${count(slow.length, "client")} may be stuck: ${activity.problems[0]}`];
}

function* ofClasses({ classes, statement_limits: limits }) {
  for (const each of classes.filter((each) => each.overloaded)) yield ["warn", `overloaded: statements of the class ${each.class} are being refused`];
  const blocked = limits.filter((limit) => limit.blocked).length;
  if (blocked) yield ["warn", `an administrator has blocked ${count(blocked, "statement")}`];
}

function* news({ cluster, time }) {
  for (const { name, events } of [cluster, ...cluster.clusters]) {
    const change = events.findLast((event) => event.kind === "new primary" && time - event.time < RECENT);
    if (change) yield `${name ? `in cluster ${name}, ` : ""}${change.text} at ${moment(change.time)}`;
  }
}

export function banner(tone, first, ...others) {
  const lines = others.filter(Boolean).map((text) => html("span", prose(sentence(text))));
  return html(`div.banner.${tone}`, html("strong", prose(sentence(first))), lines);
}

function service({ primary, nodes, clusters }) {
  if (!nodes.length) return `serving ${count(clusters.length, "cluster")}`;
  const readers = nodes.filter((node) => node.takes_reads).length;
  if (readers) return `node ${primary} takes the writes, and ${count(readers, "other node")} can take reads`;
  return `node ${primary} takes the writes and the reads`;
}

/** The banner, and a word for the tab's title. */
export function verdict(status) {
  const found = [ofWrites, ofProxies, ofNodes, ofClients, ofClasses].flatMap((kind) => [...kind(status)]).sort(([a], [b]) => a.localeCompare(b));
  if (!found.length) return [banner("good", "all is well", service(status.cluster), ...news(status)), ""];
  const texts = found.flatMap(([, ...lines]) => lines);
  return [banner(found[0][0], ...texts, ...news(status)), capital(texts[0].split(": ")[0].replaceAll("`", ""))];
}
