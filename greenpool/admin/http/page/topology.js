// Clients, proxies and nodes as cards that CSS lays out; the lines between them are drawn afterwards.

import { badge, button, byId, html, show, svg } from "./dom.js";
import { bytes, capital, count, duration, figure, prose } from "./words.js";

const MEMBER_TONES = { LEADER: "good", STANDBY: "plain", LOST: "bad", DEAD: "bad", SHUTDOWN: "bad" };

export function card(id, tone, title, badges, ...lines) {
  const head = html("div.head", html("h3", title), badges);
  return html(`article.card.${tone}`, { id }, head, lines);
}

function clientsCard({ proxy, cluster, pools }, latest) {
  const address = cluster.watchdog?.WatchdogNodes[0]?.DelegateIP;
  const waiting = pools.reduce((sum, pool) => sum + pool.waiting, 0);
  return card(
    "clients", "plain", count(proxy.clients, "client"), waiting > 0 && badge("warn", `${waiting} waiting`),
    html("p", `${figure(latest.queries ?? 0)} queries/s`),
    address && address !== "Not_Set" && html("p", "Virtual IP ", html("code", address)),
  );
}

function proxyCards({ proxy, cluster }) {
  const work = html("p", `${count(proxy.workers, "worker")}, ${proxy.pool_mode} pooling`);
  const tone = proxy.problem ? "bad" : "good";
  if (!cluster.watchdog) {
    return card("proxy", tone, "greenpool", [], html("p", html("code", `${proxy.host}:${proxy.port}`)), work);
  }
  const [own, ...others] = cluster.watchdog.WatchdogNodes;
  return [own, ...others].sort((a, b) => a.ID - b.ID).map((member) => {
    const state = MEMBER_TONES[member.StateName] ?? "warn";
    const badges = [
      badge(state, member.StateName.toLowerCase()),
      member.Holding && member.DelegateIP !== "Not_Set" && badge("accent", "virtual IP"),
      member.Witness && badge("plain", "witness"),
    ];
    const place = html("p", html("code", member.Witness ? member.HostName : `${member.HostName}:${member.PgpoolPort}`));
    const unfit = member.CannotLead && !member.Witness && html("p.warn-text", prose(`Cannot lead: ${member.CannotLead}`));
    return member === own
      ? card("proxy", tone, `Member ${member.ID} (this one)`, badges, place, work, unfit)
      : card(`member${member.ID}`, state === "bad" ? "bad" : "plain", `Member ${member.ID}`, badges, place, unfit);
  });
}

function nodeCard(node, cluster, latest) {
  const leads = node.id === cluster.primary;
  const detached = node.status === "down";
  const tone = node.serving && !node.replay_stopped ? "good" : node.status === "up" && node.pg_status !== "down" ? "warn" : "bad";
  const offer = (action, label) => button(action, label, node.id, `${label}: node ${node.id}`);
  const member = Object.entries(cluster.patroni?.members ?? {}).find(([, id]) => id === node.id)?.[0];
  const standby = node.role === "standby" && !detached;
  const lag = node.lag_seconds > 0 ? `${bytes(node.lag_bytes)}, ${duration(node.lag_seconds)}` : bytes(node.lag_bytes ?? 0);
  const facts = [
    `${figure(latest[`node${node.id}`] ?? 0)} statements/s`,
    count(node.connections, "connection"),
    `weight ${figure(node.weight)}`,
    standby && node.lag_known && `lag ${lag}`,
    standby && node.replication_sync_state,
    standby && node.serving && !node.takes_reads && !node.replay_stopped && "takes no reads",
    member && `Patroni's ${member}`,
  ];
  return card(
    `node${node.id}`, tone, `Node ${node.id}`,
    [
      !detached && badge(leads ? "accent" : "plain", node.role),
      badge(tone, detached ? "detached" : node.serving || node.status !== "up" ? node.status : "not serving"),
      html("code", `${node.host}:${node.port}`),
    ],
    !detached && html("p.facts", facts.filter(Boolean).map((fact) => html("span", fact))),
    node.note && html(`p.${tone}-text`, prose(capital(node.note))),
    html(
      "div.buttons",
      standby && cluster.primary !== null && cluster.failover_method !== "follow" && offer("switchover", "Make primary"),
      detached ? offer("attach", "Attach") : offer("detach", "Detach"),
    ),
  );
}

export function showTopology(status) {
  const { cluster } = status;
  const latest = status.history.at(-1) ?? {};
  show(
    "topology",
    html("div.tier", clientsCard(status, latest)),
    html("div.tier", proxyCards(status)),
    html("div.tier.nodes", cluster.nodes.map((node) => nodeCard(node, cluster, latest))),
  );
  const servingLast = cluster.nodes.toSorted((a, b) => a.serving - b.serving); // on top, where lines share a stretch
  const traffic = servingLast.map((node) => link("proxy", `node${node.id}`, node.serving ? "flow" : "cut"));
  const streams = cluster.nodes
    .filter((node) => cluster.primary !== null && node.id !== cluster.primary && node.replication_state)
    .map((node) => stream(`node${cluster.primary}`, `node${node.id}`, node.serving && !node.replay_stopped ? "wal" : "wal late"));
  show("links", link("clients", "proxy", "flow"), traffic, streams);
}

function box(id) {
  const origin = byId("links").getBoundingClientRect();
  const { left, right, top, bottom } = byId(id).getBoundingClientRect();
  return { left: left - origin.left, right: right - origin.left, y: (top + bottom) / 2 - origin.top };
}

const arrow = (x, y, way) => `M${x - 6 * way},${y - 4} L${x},${y} L${x - 6 * way},${y + 4}`;

/** Around the side of cards that stand one above the other. `way` is 1 for their left, and -1 for their right. */
function bracket(x, from, to, way, reach) {
  const [edge, turn] = [x - way * reach, Math.sign(to - from) * 8];
  return `M${x},${from} H${edge + way * 8} Q${edge},${from} ${edge},${from + turn}
    V${to - turn} Q${edge},${to} ${edge + way * 8},${to} H${x} ${arrow(x - way, to, way)}`;
}

function link(fromId, toId, kind) {
  const [from, to] = [box(fromId), box(toId)];
  if (to.left < from.right) return svg("path", { class: kind, d: bracket(to.left, from.y + 8, to.y - 8, 1, 18) });
  const middle = (from.right + to.left) / 2;
  const curve = `M${from.right},${from.y} C${middle},${from.y} ${middle},${to.y} ${to.left - 8},${to.y} h7`;
  return svg("path", { class: kind, d: `${curve} ${arrow(to.left - 1, to.y, 1)}` });
}

function stream(fromId, toId, kind) {
  const [from, to] = [box(fromId), box(toId)];
  const reach = Math.min(byId("links").getBoundingClientRect().width - from.right - 2, 24);
  return [
    svg("path", { class: kind, d: bracket(from.right, from.y, to.y, -1, reach) }),
    svg("text", { x: from.right + reach + 6, y: to.y - Math.sign(to.y - from.y) * 30 }, "WAL"),
  ];
}
