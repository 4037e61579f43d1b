// Cards for whatever decides who leads: the watchdog or etcd among the proxies, and Patroni among the nodes.

import { badge, html, show } from "./dom.js";
import { card } from "./topology.js";
import { count, prose, sentence } from "./words.js";

const facts = (...each) => html("p.facts", each.filter(Boolean).map((fact) => html("span", fact)));
const warnings = (texts) => texts.map((text) => html("p.warn-text", prose(sentence(text))));

function election({ watchdog, watchdog_problem: problem, fleet }) {
  if (!watchdog) return problem && card("watchdog", "bad", "Watchdog", badge("bad", "no answer"), warnings([problem]));
  const inEtcd = watchdog.Etcd !== undefined;
  const lacking = watchdog.QuorumStatus === -2 ? "no leader" : inEtcd ? "no answer" : "no quorum";
  const complete = watchdog.AliveNodeCount === watchdog.RemoteNodeCount && !watchdog.Warnings.length;
  const tone = watchdog.QuorumStatus < 0 ? "bad" : complete ? "good" : "warn";
  const share = fleet?.share;
  return card(
    inEtcd ? "etcd" : "watchdog", tone, inEtcd ? "etcd" : "Watchdog",
    [badge(tone, watchdog.QuorumStatus < 0 ? lacking : inEtcd ? "in touch" : "quorum"), inEtcd && html("code", watchdog.Etcd)],
    facts(
      watchdog.LeaderID === null ? "no member leads" : `member ${watchdog.LeaderID} leads`,
      `${watchdog.AliveNodeCount + 1} of ${count(watchdog.NodeCount, "member")} in touch`,
      `term ${watchdog.Term}`,
      watchdog.Serving ? "this one has its lease" : "this one has no lease",
      share && share.ours !== null && `its share is ${share.ours} of ${count(share.budget, "connection")}`,
    ),
    warnings(watchdog.Warnings),
  );
}

function patroniCard({ leader, paused, members, noloadbalance, problems }) {
  const tone = !leader ? "bad" : paused || problems.length ? "warn" : "good";
  return card(
    "patroni", tone, "Patroni", badge(tone, !leader ? "no leader" : paused ? "paused" : problems.length ? "out of touch" : "in charge"),
    facts(
      leader && `${leader} leads`,
      count(Object.keys(members).length, "member"),
      noloadbalance.length > 0 && `no reads on ${noloadbalance.join(", ")}`,
    ),
    warnings(problems),
  );
}

export function showCoordination({ cluster }) {
  show("coordination", election(cluster), cluster.patroni && patroniCard(cluster.patroni));
}
