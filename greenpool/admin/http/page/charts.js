// Line charts of the last ten minutes, which the server keeps. The pointer or the arrow keys read off a past moment.

import { byId, html, show, svg } from "./dom.js";
import { duration, figure, milliseconds, moment } from "./words.js";

const [WIDTH, HEIGHT] = [300, 100];
const COLOURS = 6;
const SHORTEST_SPAN = 60;
const RECENT = 15; // samples
const FLATTENED = 20; // a line that runs this many times below the top cannot be read on a linear scale

let status;
let pointed; // the time of the sample that is being read off

/** The next of 1, 2, 5, 10, 20... */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

/** The three ticks from the top down, and the share of the height for a value. */
function scale(history, keys) {
  const peak = (samples) => Math.max(0, ...samples.flatMap((sample) => keys.map((key) => sample[key] ?? 0)));
  const recent = history.slice(-RECENT).map((sample) => sample[keys[0]] || peak([sample])).sort((a, b) => a - b);
  const [highest, usual] = [Math.max(peak(history), 1), recent[recent.length >> 1]];
  if (!(usual > 0 && highest > FLATTENED * usual)) {
    const top = ceiling(highest * 1.05);
    return { ticks: [top, top / 2, 0], share: (value) => value / top };
  }
  const top = Math.ceil(Math.log10(highest));
  const decades = 2 * Math.ceil((top - Math.log10(usual / 2)) / 2);
  const share = (value) => Math.max(1 - (top - Math.log10(value)) / decades, 0);
  return { ticks: [top, top - decades / 2, top - decades].map((power) => 10 ** power), share, logarithmic: true };
}

const spanOf = (history) => Math.max((history.at(-1)?.time ?? 0) - (history[0]?.time ?? 0), SHORTEST_SPAN);

/** A sample without a figure leaves a gap. */
function line(history, key, x, y) {
  const has = (sample) => (sample?.[key] ?? null) !== null;
  return history.map((sample, index) => (has(sample) ? `${has(history[index - 1]) ? "L" : "M"}${x(sample)},${y(sample[key])}h0` : "")).join("");
}

function chart(title, format, history, series) {
  const latest = history.at(-1) ?? { time: 0 };
  const past = history.find((sample) => sample.time === pointed);
  const { ticks, share, logarithmic } = scale(history, series.map(([key]) => key));
  const x = (sample) => (WIDTH * (1 - (latest.time - sample.time) / spanOf(history))).toFixed(1);
  const y = (value) => (HEIGHT * (1 - share(value))).toFixed(1);
  const lines = series.map(([key], index) => svg("path", { class: `line series${index % COLOURS}`, d: line(history, key, x, y) }));
  const legend = series.map(([key, label], index) => {
    const value = (past ?? latest)[key] ?? null;
    return html(`li.series${index % COLOURS}`, html("b", value === null ? "–" : format(value)), ` ${label}`);
  });
  const grid = svg("path", { class: "grid", d: `M0,0 H${WIDTH} M0,${HEIGHT / 2} H${WIDTH} M0,${HEIGHT} H${WIDTH}` });
  const cursor = past && svg("path", { class: "cursor", d: `M${x(past)},0 V${HEIGHT}` });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title, tabindex: 0 };
  return html(
    "section.chart",
    html("div.title", html("h2", title), html("div.quiet", past && `at ${moment(past.time)}`)),
    html("ul.legend", legend),
    html(
      "div.plot",
      html("div.scale", ticks.map((value) => html("span", format(value)))),
      svg("svg", frame, grid, lines.reverse(), cursor),
      html("div.span", html("span", `${duration(spanOf(history))} ago`), html("span", logarithmic && "logarithmic"), html("span", "now")),
    ),
  );
}

export function showCharts(latest) {
  status = latest;
  const { history, cluster } = status;
  const sources = cluster.nodes.map((node) => [`node${node.id}`, `node ${node.id}`]);
  if (history.some((sample) => sample.cache_hits)) sources.push(["cache_hits", "cache"]);
  show(
    "charts",
    chart("Traffic, per second", figure, history, [["queries", "queries"], ["transactions", "transactions"]]),
    chart("Statements, per second", figure, history, sources),
    chart("Server connections", figure, history, [["servers_active", "in use"], ["servers_idle", "idle"], ["waiting", "clients waiting"]]),
    chart("Query time", milliseconds, history, [["query_ms", "mean"], ["query_p99_ms", "p99"], ["longest_query_ms", "longest running"]]),
    chart("Transaction time", milliseconds, history, [["transaction_ms", "mean"], ["longest_idle_ms", "longest left idle"]]),
    chart("Wait for a connection", milliseconds, history, [["wait_ms", "mean"], ["longest_wait_ms", "longest waiting"]]),
  );
}

function point(time) {
  if (time === pointed) return;
  pointed = time;
  showCharts(status);
}

function followPointer({ target, clientX }) {
  const { history } = status;
  const box = target.closest("svg")?.getBoundingClientRect();
  if (!box || !history.length) return point(undefined);
  const time = history.at(-1).time - (spanOf(history) * (box.right - clientX)) / box.width;
  return point(history.reduce((best, each) => (Math.abs(each.time - time) < Math.abs(best.time - time) ? each : best)).time);
}

function followKey(event) {
  const times = status.history.map((sample) => sample.time);
  const at = pointed === undefined ? times.length - 1 : times.indexOf(pointed);
  const next = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: at + 1, Home: 0, End: times.length }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  point(times[next]);
}

const charts = byId("charts");
for (const name of ["pointermove", "pointerdown"]) charts.addEventListener(name, followPointer);
for (const name of ["mouseleave", "focusout"]) {
  charts.addEventListener(name, ({ relatedTarget }) => charts.contains(relatedTarget) || point(undefined));
}
charts.addEventListener("keydown", followKey);
