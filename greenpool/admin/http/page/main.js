import { offerActions } from "./actions.js";
import { showCharts } from "./charts.js";
import { showClusters } from "./clusters.js";
import { show } from "./dom.js";
import { showLists } from "./lists.js";
import { showReads } from "./reads.js";
import { showTopology } from "./topology.js";
import { banner, verdict } from "./verdict.js";
import { moment } from "./words.js";

const PERIOD = 2000;
const PATIENCE = 10000;

let status;

async function refresh() {
  try {
    const response = await fetch("api/status", { signal: AbortSignal.timeout(PATIENCE) });
    if (!response.ok) throw new Error(await response.text());
    status = await response.json();
  } catch (error) {
    const age = status ? [`what you see is from ${moment(status.time)}`] : [];
    headline(banner("bad", "greenpool does not answer", ...age, error.message), "No answer");
    document.body.classList.add("stale");
    return;
  }
  document.body.classList.remove("stale");
  show("identity", `${status.proxy.host}:${status.proxy.port} · version ${status.cluster.version}`);
  headline(...verdict(status));
  showClusters(status);
  showCharts(status);
  showReads(status);
  showLists(status);
  showTopology(status);
}

function headline(element, title) {
  show("verdict", element);
  document.title = title ? `${title} · greenpool` : "greenpool";
}

async function poll() {
  try {
    await refresh();
  } finally {
    setTimeout(poll, PERIOD);
  }
}

addEventListener("resize", () => status && showTopology(status));
offerActions(() => status, refresh);
poll();
