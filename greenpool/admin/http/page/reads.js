// Which nodes answered the reads, and why the primary did.

import { html, nothing, show, table } from "./dom.js";
import { figure, percent, prose } from "./words.js";

const HEADINGS = ["Last minute", "Since start"];

const cell = (share, reads) => [html("b", percent(share)), html("div.quiet", figure(reads))];
const cells = (entry) => [cell(entry.recent_share, entry.recent_reads), cell(entry.share, entry.reads)];

export function showReads({ reads }) {
  const any = reads.nodes.some((node) => node.reads);
  const nodes = reads.nodes.map((node) => [[html("b", `Node ${node.id}`), html("div.quiet", node.role)], ...cells(node)]);
  show("reads", any ? table(["Node", ...HEADINGS], nodes) : nothing("There have been no reads."));
  const reasons = reads.reasons.map((reason) => [[html("b", reason.name), html("div.quiet", prose(reason.advice))], ...cells(reason)]);
  show("reasons", reasons.length ? table(["Reason", ...HEADINGS], reasons) : nothing("No read has gone to the primary."));
}
