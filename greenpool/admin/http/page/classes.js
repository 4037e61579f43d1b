// The classes of pools.conf, and the statements that an administrator has limited or blocked.

import { signInLink } from "./activity.js";
import { badge, byId, html, show, table } from "./dom.js";
import { duration, figure, moment, whole } from "./words.js";

const CLASS_HEADINGS = ["Class", "Clients", "Connections", "Waiting", "Served", "Mean wait", "Delayed", "Refused", "Timeouts"];
const LIMIT_HEADINGS = ["Statement", "Running", "Delayed", "Refused"];

const alarming = (value, tone = "bad") => (value ? html(`b.${tone}-text`, figure(value)) : 0);
const terms = (...each) => html("div.quiet", each.filter(Boolean).join(", "));

const classRow = (each) => [
  [
    html("div", html("b", each.class), " ", each.overloaded && badge("bad", "overloaded")),
    terms(
      `weight ${each.weight}`,
      each.reserved_connections && `${each.reserved_connections} reserved`,
      each.max_connections && `at most ${each.max_connections} on a node`,
      each.rate && `${figure(each.rate)} a second`,
    ),
  ],
  whole(each.clients),
  whole(each.connections),
  alarming(each.waiting, "warn"),
  figure(each.assignments),
  each.assignments ? duration(each.wait_seconds / each.assignments) : "–",
  figure(each.delayed),
  alarming(each.refused),
  alarming(each.timeouts),
];

const limitRow = (each) => [
  [
    html("div", badge(each.blocked ? "bad" : "warn", each.blocked ? "blocked" : "limited"), " ", html("code", each.id)),
    each.statement && html("code.statement", { title: each.statement }, each.statement),
    terms(each.rate && `${figure(each.rate)} a second`, each.concurrency && `${each.concurrency} at once`, `since ${moment(each.since)}`),
  ],
  whole(each.running),
  figure(each.delayed),
  alarming(each.refused),
];

export function showClasses({ classes, statement_limits: limits, user }) {
  byId("classes-card").hidden = classes.length < 2 && !classes.some((each) => each.max_connections || each.rate);
  byId("limits-card").hidden = !limits.length;
  show("classes", table(CLASS_HEADINGS, classes.map(classRow)));
  show("limits-note", !user && signInLink("what they say"));
  show("limits", table(LIMIT_HEADINGS, limits.map(limitRow)));
}
