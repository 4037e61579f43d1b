// Pools, pinned clients and events.

import { button, html, nothing, show, table } from "./dom.js";
import { capital, duration, moment, prose } from "./words.js";

function showPinned({ pools, pinned, time }) {
  const items = pinned.map((client) => {
    const from = client.address === "unix" ? "a Unix socket" : `${client.address}:${client.port}`;
    const about = html(
      "div",
      html("div", html("b", client.application_name || `Client ${client.id}`), `, pinned by ${client.reason}`),
      html("div.quiet", `${client.user} on ${client.database}, from ${from}, connected ${duration(Math.max(time - client.connected, 1))} ago`),
    );
    return html("li", about, button("end", "End", client.id, `End client ${client.id}`));
  });
  const more = pools.reduce((sum, pool) => sum + pool.pinned, 0) - pinned.length;
  if (!items.length) return show("pinned", nothing("No client is tied to its server connection."));
  return show("pinned", html("ul.clients", items), more > 0 && nothing(`And ${more} more: see SHOW CLIENTS.`));
}

/** A line for each node, since an idle connection to one is of no use to a client that waits for another. */
function poolRow(pool, paused) {
  const byNode = (cell) => pool.nodes.map((node) => html("div", cell(node)));
  const elsewhere = pool.waiting - pool.nodes.reduce((sum, node) => sum + node.waiting, 0);
  const action = paused !== true && paused.includes(pool.database) ? "Resume" : "Pause";
  return [
    [html("b", pool.database), html("div.quiet", `${pool.user}, ${pool.pool_mode}`)],
    [html("div", pool.clients), pool.pinned > 0 && html("div.quiet", `${pool.pinned} pinned`)],
    [byNode((node) => node.node), elsewhere > 0 && html("div", "any")],
    byNode((node) => node.servers_active),
    byNode((node) => node.servers_idle),
    [byNode((node) => (node.waiting ? html("b.warn-text", node.waiting) : 0)), elsewhere > 0 && html("div", html("b.warn-text", elsewhere))],
    paused !== true && pool.database !== "pgbouncer" && button(action.toLowerCase(), action, pool.database, `${action} ${pool.database}`),
  ];
}

function showEvents({ cluster }) {
  const elsewhere = cluster.clusters.flatMap(({ name, events }) => events.map((event) => ({ ...event, text: `cluster ${name}: ${event.text}` })));
  const events = [...cluster.events, ...elsewhere].sort((a, b) => a.time - b.time).toReversed().map((event) =>
    html(
      event.level === "info" ? "li" : event.level === "warning" ? "li.warn-text" : "li.bad-text",
      html("time", moment(event.time)),
      html("span", prose(capital(event.text)), event.count > 1 && `, ${event.count} times so far`),
    ),
  );
  show("events", events.length ? html("ul", events) : nothing("Nothing has happened yet."));
}

export function showLists(status) {
  const rows = status.pools.map((pool) => poolRow(pool, status.proxy.paused));
  const headings = ["Database", "Clients", "Node", "In use", "Idle", "Waiting", ""];
  show("pools", rows.length ? table(headings, rows) : nothing("There are no connections."));
  showPinned(status);
  showEvents(status);
}
