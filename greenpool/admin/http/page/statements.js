// The statements that have taken most time.

import { signInLink } from "./activity.js";
import { html, nothing, show, table } from "./dom.js";
import { figure, milliseconds, moment, percent } from "./words.js";

const HEADINGS = ["Statement", "Calls", "Total", "Waited", "Median", "p99", "Rows", "Errors", "Standby", "Cache"];

function row(each) {
  const who = [`${each.user} on ${each.database}`, each.application, each.id && `id ${each.id}`].filter(Boolean).join(", ");
  return [
    [each.statement && html("code.statement", { title: each.statement }, each.statement), html(each.statement ? "div.quiet" : "div", who)],
    figure(each.calls),
    html("b", milliseconds(each.total_ms)),
    ...[each.wait_ms, each.median_ms, each.p99_ms].map(milliseconds),
    figure(each.rows),
    each.errors ? html("b.bad-text", figure(each.errors)) : 0,
    percent(each.standby_share),
    percent(each.cache_share),
  ];
}

export function showStatements({ statements: { since, top }, user }) {
  show("statements-note", top.length > 0 && [!user && signInLink("their text"), since > 0 && html("span.quiet", `Since ${moment(since)}`)]);
  show("statements", top.length ? table(HEADINGS, top.map(row)) : nothing("No statement has been counted."));
}
