// The clusters that database entries' hosts form, with a row for each host.

import { byId, html, show, table } from "./dom.js";
import { bytes, capital, prose } from "./words.js";

const NAMED = 8;

function databases(names) {
  const more = names.length > NAMED && html("span.quiet", ` and ${names.length - NAMED} more`);
  return [html("b", names.slice(0, NAMED).join(", ")), more];
}

function rows(cluster) {
  if (!cluster.nodes.length) return [[databases(cluster.databases), html("code", cluster.name), "", prose(capital(cluster.problem)), "", ""]];
  return cluster.nodes.map((node, index) => {
    const tone = node.serving && !node.replay_stopped ? "good" : node.pg_status === "down" ? "bad" : "warn";
    return [
      index ? "" : databases(cluster.databases),
      [html("code", `${node.host}:${node.port}`), node.note && html(`div.${tone}-text`, prose(capital(node.note)))],
      node.status === "down" ? "" : node.role,
      html(`span.badge.${tone}`, node.serving ? "up" : "not serving"),
      node.role === "standby" && node.lag_known ? bytes(node.lag_bytes) : "",
      node.connections,
    ];
  });
}

export function showClusters({ cluster: { clusters } }) {
  byId("other-clusters").hidden = !clusters.length;
  show("clusters", clusters.length > 0 && table(["Databases", "Host", "Role", "State", "Lag", "Connections"], clusters.flatMap(rows)));
}
