// Line charts of the last ten minutes, which the server keeps.

import { html, show, svg } from "./dom.js";
import { duration, figure } from "./words.js";

const [WIDTH, HEIGHT] = [300, 100];
const COLOURS = 6;
const SHORTEST_SPAN = 60;

/** The next of 1, 2, 5, 10, 20... */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

function chart(title, history, series) {
  const latest = history.at(-1) ?? { time: 0 };
  const span = Math.max(latest.time - (history[0]?.time ?? 0), SHORTEST_SPAN);
  const values = series.flatMap(([key]) => history.map((sample) => sample[key] ?? 0));
  const top = ceiling(Math.max(1, ...values) * 1.05);
  const x = (sample) => (WIDTH * (1 - (latest.time - sample.time) / span)).toFixed(1);
  const lines = series.map(([key], index) => {
    const points = history.map((sample) => `${x(sample)},${(HEIGHT * (1 - (sample[key] ?? 0) / top)).toFixed(1)}`);
    const floor = history.length ? `${x(history[0])},${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}` : "";
    const group = { class: `series${index % COLOURS}` };
    return svg("g", group, svg("polygon", { points: floor }), svg("polyline", { points: points.join(" ") }));
  });
  const legend = series.map(([key, label], index) =>
    html(`li.series${index % COLOURS}`, html("b", figure(latest[key] ?? 0)), ` ${label}`),
  );
  const grid = svg("path", { class: "grid", d: `M0,0 H${WIDTH} M0,${HEIGHT / 2} H${WIDTH} M0,${HEIGHT} H${WIDTH}` });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return html(
    "section.chart",
    html("h2", title),
    html("ul.legend", legend),
    html(
      "div.plot",
      html("div.scale", [top, top / 2, 0].map((value) => html("span", figure(value)))),
      svg("svg", frame, grid, lines.reverse()),
      html("div.span", html("span", `${duration(span)} ago`), html("span", "now")),
    ),
  );
}

export function showCharts({ history, cluster }) {
  const sources = cluster.nodes.map((node) => [`node${node.id}`, `node ${node.id}`]);
  if (history.some((sample) => sample.cache_hits)) sources.push(["cache_hits", "cache"]);
  show(
    "charts",
    chart("Traffic, per second", history, [["queries", "queries"], ["transactions", "transactions"]]),
    chart("Statements, per second", history, sources),
    chart("Mean time, in ms", history, [["query_ms", "query"], ["wait_ms", "wait for a server"]]),
    chart("Server connections", history, [["servers_active", "in use"], ["servers_idle", "idle"], ["waiting", "clients waiting"]]),
  );
}
