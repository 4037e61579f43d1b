// The channels that clients listen to over shared connections, and what is queued for them.

import { signInLink } from "./activity.js";
import { html, nothing, show, table } from "./dom.js";
import { bytes, count, figure, whole } from "./words.js";

const HEADINGS = ["Channel", "Listeners", "Notifications", "Queued", "Longest queue"];

const row = (each) => [
  [html("b", each.channel ?? "A channel"), html("div.quiet", each.database)],
  whole(each.listeners),
  figure(each.notifications),
  each.queued ? [html("b.warn-text", figure(each.queued)), html("div.quiet", bytes(each.queued_bytes))] : 0,
  bytes(each.longest_queue_bytes),
];

export function showListeners({ listeners: { channels, omitted }, user }) {
  show("listeners-note", !user && channels.length > 0 && signInLink("the names"));
  show(
    "listeners",
    channels.length ? table(HEADINGS, channels.map(row)) : nothing("No client listens over a shared connection."),
    omitted > 0 && nothing(`SHOW LISTENERS has ${count(omitted, "more channel")}.`),
  );
}
