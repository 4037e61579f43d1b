// The dialog that explains an action, takes a login and sends the order.

import { byId, show } from "./dom.js";
import { banner } from "./verdict.js";
import { sentence } from "./words.js";

const ASKED_AGAIN = "If that may lose commits, nothing is done until you have accepted the loss.";
const MAY_LOSE = "--accept-loss"; // in the refusal of an order that may lose commits
const FAILOVERS = {
  builtin: `The standby with the most WAL is promoted. ${ASKED_AGAIN}`,
  command: `failover_command runs, if one is set; otherwise writes stop. ${ASKED_AGAIN}`,
  follow: "Writes wait until another manager promotes a standby.",
};

function explain(action, node, cluster) {
  if (action === "attach") {
    const served = cluster.nodes.some(({ id, serving }) => id === cluster.primary && serving);
    if (!served) return [`Attach node ${node}?`, "Attach", `No primary is serving, so this node may become the primary. ${ASKED_AGAIN}`];
    return [`Attach node ${node}?`, "Attach", "It gets statements again, provided that it answers and follows the primary."];
  }
  if (action === "switchover") {
    const text = `Writes pause until node ${node} has caught up, and none is lost. Node ${cluster.primary} is then detached.`;
    return [`Make node ${node} the primary?`, "Switch over", text];
  }
  if (!cluster.nodes.some(({ id, status }) => id !== node && status !== "down")) {
    return [`Detach node ${node}, the last one?`, "Detach", "No node can take over. Every statement fails until one is attached."];
  }
  if (node === cluster.primary) {
    return [`Detach node ${node}, the primary?`, "Detach and fail over", `This is a failover. ${FAILOVERS[cluster.failover_method]}`];
  }
  return [`Detach node ${node}?`, "Detach", "Its reads go to the other nodes. The server itself keeps running."];
}

export function offerActions(currentStatus, refresh) {
  const [dialog, form, confirm] = ["dialog", "order", "confirm"].map(byId);
  let order;

  byId("topology").addEventListener("click", ({ target }) => {
    const { action, node } = target.dataset;
    if (!action) return;
    const { cluster } = currentStatus();
    // The epoch ties the order to the cluster that the explanation describes.
    order = { action, node: Number(node), confirm_epoch: cluster.epoch };
    const [question, label, consequence] = explain(action, order.node, cluster);
    show("question", question);
    show("consequence", consequence);
    show("confirm", label);
    show("refusal");
    confirm.className = action === "detach" ? "danger" : "main";
    dialog.showModal();
  });

  byId("cancel").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => (form.password.value = ""));

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    show("refusal");
    const [status, answer] = await send({ ...order, user: form.user.value, password: form.password.value });
    confirm.disabled = false;
    if (dialog.open && [403, 429].includes(status)) return show("refusal", sentence(answer));
    if (dialog.open && status === 409 && answer.includes(MAY_LOSE)) {
      order.accept_loss = true;
      confirm.className = "danger";
      show("confirm", "Accept the loss");
      return show("refusal", sentence(answer));
    }
    dialog.close();
    show("outcome", banner(status === 200 ? "plain" : "bad", answer));
    byId("outcome").scrollIntoView({ block: "nearest" });
    refresh();
  });
}

async function send(order) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(order) };
  try {
    const response = await fetch("api/actions", request);
    return [response.status, await response.text()];
  } catch {
    return [0, "greenpool did not answer, and may or may not have acted; look at the events"];
  }
}
