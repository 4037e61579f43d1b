// The first thing to read: whether all is well, and if not, what is wrong.

import { html } from "./dom.js";
import { capital, count, sentence } from "./words.js";

const LONG_WAIT = 1;

function* problems({ proxy, cluster, pools }) {
  const { watchdog, writes } = cluster;
  if (cluster.in_progress) yield ["warn", `a ${cluster.in_progress} is under way`];
  if (writes.state !== "served") {
    const planned = proxy.paused === true || cluster.in_progress === "switchover";
    const reason = writes.state === "unknown" ? `writes cannot be checked: ${writes.reason}` : writes.reason;
    yield [writes.state === "stopped" && !planned ? "bad" : "warn", reason, writes.next_step.replaceAll("`", "")];
  }
  if (proxy.problem) yield cluster.drained ? ["warn", "this proxy is drained: its health route fails"] : ["bad", proxy.problem];
  if (cluster.watchdog_problem) yield ["bad", cluster.watchdog_problem];
  if (watchdog?.QuorumStatus < 0) yield ["bad", "the watchdog has no quorum, or no leader"];
  for (const node of cluster.nodes.filter((node) => !node.serving)) {
    yield [node.id === cluster.primary ? "bad" : "warn", `node ${node.id} is not serving: ${node.note || node.status}`];
  }
  for (const other of cluster.clusters) {
    const away = other.nodes.filter((node) => !node.serving);
    if (other.problem) yield ["bad", `cluster ${other.name} is not serving: ${other.problem}`];
    else for (const node of away) yield ["warn", `${node.host}:${node.port} is not serving: ${node.note || node.status}`];
  }
  const missing = watchdog && watchdog.RemoteNodeCount - watchdog.AliveNodeCount;
  if (missing > 0) yield ["warn", `out of touch with ${count(missing, "watchdog member")}`];
  for (const warning of watchdog?.Warnings ?? []) yield ["warn", warning];
  if (proxy.paused.length && writes.state !== "partial") yield ["warn", `paused: ${proxy.paused.join(", ")}`];
  for (const pool of pools.filter((pool) => pool.longest_wait >= LONG_WAIT).slice(0, 3)) {
    yield ["warn", `${count(pool.waiting, "client")} waiting for ${pool.database} as ${pool.user}`];
  }
}

export function banner(tone, first, ...others) {
  return html(`div.banner.${tone}`, html("strong", sentence(first)), others.map((text) => html("span", sentence(text))));
}

/** The banner, and a word for the tab's title. */
export function verdict(status) {
  const found = [...problems(status)].sort(([a], [b]) => a.localeCompare(b));
  if (found.length) return [banner(found[0][0], ...found.flatMap(([, ...texts]) => texts)), capital(found[0][1].split(":")[0])];
  const { primary, nodes, clusters } = status.cluster;
  if (!nodes.length) return [banner("good", "all is well", `serving ${count(clusters.length, "cluster")}`), ""];
  const others = nodes.length > 1 ? `, and ${count(nodes.length - 1, "other node")} can take reads` : "";
  return [banner("good", "all is well", `node ${primary} takes the writes${others}`), ""];
}
