// Pools, the clients that need a look, and events.

import { html, show } from "./dom.js";
import { capital, duration, moment } from "./words.js";

export const nothing = (text) => html("p.quiet", text);

export function table(headings, rows) {
  const head = html("thead", html("tr", headings.map((heading) => html("th", { scope: "col" }, heading))));
  const body = html("tbody", rows.map((cells) => html("tr", cells.map((cell) => html("td", cell)))));
  return html("div.scroll", { tabindex: 0 }, html("table", head, body));
}

function clients(listed, total, empty, age) {
  if (!listed.length) return nothing(empty);
  const items = listed.map((client) => {
    const from = client.address === "unix" ? "a Unix socket" : `${client.address}:${client.port}`;
    return html(
      "li",
      html("div", html("b", client.application_name || `Client ${client.id}`), html("span.quiet", age(client))),
      html("div", capital(client.reason || client.state)),
      html("div.quiet", `${client.user} on ${client.database}, from ${from}`),
    );
  });
  return [html("ul.clients", items), total > listed.length && nothing(`And ${total - listed.length} more: see SHOW CLIENTS.`)];
}

export function showLists({ pools, waiting, pinned, cluster, time }) {
  const total = (key) => pools.reduce((sum, pool) => sum + pool[key], 0);
  show("waiting", clients(waiting, total("waiting"), "No client is waiting.", (each) => `for ${duration(each.waited)}`));
  const since = (client) => `connected ${duration(Math.max(time - client.connected, 1))} ago`;
  show("pinned", clients(pinned, total("pinned"), "No client is tied to its server connection.", since));

  const rows = pools.map((pool) => [
    [html("b", pool.database), html("div.quiet", `${pool.user}, ${pool.pool_mode}`)],
    pool.clients, pool.waiting, pool.pinned, pool.servers_active, pool.servers_idle,
  ]);
  const headings = ["Database", "Clients", "Waiting", "Pinned", "In use", "Idle"];
  show("pools", rows.length ? table(headings, rows) : nothing("There are no connections."));

  const elsewhere = cluster.clusters.flatMap(({ name, events }) => events.map((event) => ({ ...event, text: `cluster ${name}: ${event.text}` })));
  const events = [...cluster.events, ...elsewhere].sort((a, b) => a.time - b.time).toReversed().map((event) =>
    html(event.level === "info" ? "li" : "li.warn-text", html("time", moment(event.time)), html("span", capital(event.text))),
  );
  show("events", events.length ? html("ul", events) : nothing("Nothing has happened yet."));
}
