// The dialog that explains an action, takes a login, sends the order and shows how it is going.

import { button, byId, html, show } from "./dom.js";
import { clearOutcome, showOutcome } from "./outcome.js";
import { QUESTIONS } from "./questions.js";
import { hasToken, post, setToken } from "./server.js";
import { duration, prose, sentence } from "./words.js";

const MAY_LOSE = "--accept-loss"; // in the refusal of an order that may lose commits
const DANGEROUS = ["detach", "end", "pause"];
const [dialog, form, confirm, login] = ["dialog", "order", "confirm", "login"].map(byId);

let asked; // { order, opener, sent }: the dialog's present business

export function showToolbar({ proxy, user }) {
  show(
    "toolbar",
    proxy.paused !== true && button("pause", "Pause"),
    (proxy.paused === true || proxy.paused.length > 0) && button("resume", "Resume"),
    button("reload", "Reload"),
    hasToken() && user ? button("sign-out", `Sign out ${user}`) : button("sign-in", "Sign in"),
  );
}

function step({ order }, { cluster }) {
  if (order.action !== "switchover") return "Waiting for greenpool";
  if (cluster.promotion?.started) return `Step 3 of 3: node ${order.node} is being promoted`;
  if (cluster.promotion) return "Step 2 of 3: new transactions wait, while the open ones finish";
  if (cluster.primary === order.node) return `Node ${order.node} is the primary, and the other nodes turn to it`;
  return `Step 1 of 3: node ${order.node} catches up, while clients go on`;
}

export function showProgress(status) {
  if (!asked?.sent) return show("progress");
  const seconds = Math.round((Date.now() - asked.sent) / 1000);
  show(
    "progress",
    html("progress", { "aria-label": "Under way" }),
    html("p", html("b", `${step(asked, status)}${seconds ? ` (${duration(seconds)})` : ""}.`)),
    html("p.quiet", "The order has been sent, and goes on if you hide this."),
  );
}

function setStage(status) {
  const { order, sent } = asked;
  const needsPassword = "node" in order || order.action === "sign-in" || !hasToken();
  login.hidden = login.disabled = Boolean(sent) || !needsPassword;
  confirm.hidden = Boolean(sent);
  show("cancel", sent ? "Hide" : order.action === "cancel" ? "Leave it" : "Cancel");
  showProgress(status);
}

function focusFirst() {
  (login.hidden ? byId("cancel") : form.user.value ? form.password : form.user).focus();
}

function open({ action, subject }, status) {
  const { title, label, order, paragraphs } = QUESTIONS[action](subject, status);
  asked = { order, opener: { action, subject } };
  show("question", title);
  show("consequence", paragraphs.map((paragraph) => html("div", paragraph)));
  show("confirm", label);
  show("refusal");
  confirm.className = DANGEROUS.includes(action) ? "danger" : "main";
  form.user.value ||= status.user ?? "";
  setStage(status);
  dialog.showModal();
  focusFirst();
}

/** A refresh may have given the button that opened the dialog to another client, or removed it. */
function returnFocus({ action, subject }) {
  const same = ({ dataset }) => dataset.action === action && dataset.subject === subject;
  ([...document.querySelectorAll("[data-action]")].find(same) ?? byId("verdict")).focus({ preventScroll: true });
}

function close() {
  form.password.value = "";
  dialog.close();
  returnFocus(asked.opener);
}

function refuse(answer, status) {
  setStage(status);
  show("refusal", prose(sentence(answer)));
  focusFirst();
}

async function submit(currentStatus, refresh) {
  const mine = asked;
  const { order } = mine;
  const credentials = login.disabled ? {} : { user: form.user.value, password: form.password.value };
  mine.sent = Date.now();
  show("refusal");
  clearOutcome();
  setStage(currentStatus());
  focusFirst();
  const signsIn = order.action === "sign-in";
  const [code, answer] = await (signsIn ? post("api/sign-in", credentials) : post("api/actions", { ...order, ...credentials }));
  const watched = () => dialog.open && asked === mine;
  if (code === 403 && !credentials.user) setToken(null);
  if (code === 200 && signsIn) setToken(JSON.parse(answer).token);
  const mayLose = code === 409 && answer.includes(MAY_LOSE);
  if (watched() && (mayLose || [403, 429].includes(code))) {
    mine.sent = undefined;
    if (mayLose) {
      order.accept_loss = true;
      confirm.className = "danger";
      show("confirm", "Accept the loss");
    }
    return refuse(answer, currentStatus());
  }
  const after = await refresh();
  mine.sent = undefined;
  if (watched()) close();
  if (code !== 200 || !signsIn) showOutcome(code === 200, answer, after);
}

export function offerActions(currentStatus, refresh) {
  document.addEventListener("click", async ({ target }) => {
    const { action } = target.dataset;
    if (action in QUESTIONS) open(target.dataset, currentStatus());
    else if (action === "dismiss") clearOutcome();
    else if (action === "sign-out") {
      await post("api/sign-out");
      setToken(null);
      refresh();
    }
  });
  byId("cancel").addEventListener("click", close);
  dialog.addEventListener("cancel", (event) => {
    event.preventDefault();
    close();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!asked.sent) submit(currentStatus, refresh);
  });
}
