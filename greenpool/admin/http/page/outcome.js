// The result of the last action. It goes once it may no longer be true, so that it never contradicts the rest.

import { button, byId, html, show } from "./dom.js";
import { banner } from "./verdict.js";

const SUCCESS_STAYS = 15000;

let shown; // { state, until }

const stateOf = ({ cluster, proxy }) =>
  JSON.stringify([cluster.primary, cluster.nodes.map((node) => [node.status, node.serving]), proxy.paused]);

/** `status` is from after the action, if there is one. */
export function showOutcome(succeeded, text, status) {
  const lines = text.trim().split("\n");
  shown = { state: status && stateOf(status), until: succeeded && lines.length === 1 ? Date.now() + SUCCESS_STAYS : Infinity };
  show("outcome", html("div", banner(succeeded ? "plain" : "bad", ...lines), button("dismiss", "Dismiss")));
  byId("outcome").focus();
}

export function clearOutcome() {
  if (byId("outcome").contains(document.activeElement)) byId("verdict").focus({ preventScroll: true });
  shown = undefined;
  show("outcome");
}

export function reviewOutcome(status) {
  if (!shown) return;
  shown.state ??= stateOf(status);
  if (shown.state !== stateOf(status) || Date.now() > shown.until) clearOutcome();
}
