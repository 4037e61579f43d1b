import { offerActions, showProgress, showToolbar } from "./actions.js";
import { showActivity } from "./activity.js";
import { showCharts } from "./charts.js";
import { showClasses } from "./classes.js";
import { showClusters } from "./clusters.js";
import { showCoordination } from "./coordination.js";
import { show } from "./dom.js";
import { showListeners } from "./listeners.js";
import { showLists } from "./lists.js";
import { reviewOutcome } from "./outcome.js";
import { showReads } from "./reads.js";
import { getStatus } from "./server.js";
import { showStatements } from "./statements.js";
import { showTopology } from "./topology.js";
import { banner, verdict } from "./verdict.js";
import { moment } from "./words.js";

const PERIOD = 2000;
const PARTS = [
  showToolbar, reviewOutcome, showProgress, showClusters, showActivity, showCharts, showReads, showLists, showCoordination,
  showStatements, showClasses, showListeners, showTopology,
];

let status;
let [asked, answered] = [0, 0];

/** Returns the status, or nothing if greenpool does not answer. */
async function refresh() {
  const number = ++asked;
  const answer = await getStatus().catch((error) => error);
  if (number < answered) return status; // a later request has been answered first
  answered = number;
  document.body.classList.toggle("stale", answer instanceof Error);
  if (answer instanceof Error) {
    const age = status && `what you see is from ${moment(status.time)}`;
    return headline(banner("bad", "greenpool does not answer", answer.message, age), "No answer");
  }
  status = answer;
  show("identity", `${status.proxy.host}:${status.proxy.port} · version ${status.cluster.version}`);
  headline(...verdict(status));
  for (const part of PARTS) part(status);
  return status;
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
// A browser slows the timers of a hidden tab, so what it shows on return may be old.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
offerActions(() => status, refresh);
poll();
