// The dialog that confirms a force, a release, a reset or a drill.

/** @import {Breaker} from "./api.js" */
import { TIMEOUT_MS, change } from "./api.js";
import { find, findAs, setText } from "./dom.js";
import { span, toApiDuration } from "./format.js";

/**
 * `fields` names the fieldsets that the action shows.
 *
 * @type {Record<string, {title: string, method: string, route: string, fields: string[], effect: string}>}
 */
const ACTIONS = {
  force: {
    title: "Force", method: "PUT", route: "force", fields: ["force", "lasting"],
    effect: "It stays in that state until the time is up, or it is released.",
  },
  release: {
    title: "Release", method: "DELETE", route: "force", fields: [],
    effect: "The force ends, and the breaker decides for itself again.",
  },
  reset: {
    title: "Reset", method: "POST", route: "reset", fields: [],
    effect: "It closes now, and forgets its force and the failures that it has counted.",
  },
  drill: {
    title: "Drill", method: "PUT", route: "drill", fields: ["drill", "lasting"],
    effect: "Real calls through this sidecar fail as if the upstream had, and meet its breaker, retries and fallback.",
  },
  "stop-drill": {
    title: "Stop the drill on", method: "DELETE", route: "drill", fields: [],
    effect: "Calls reach the upstream again. If the breaker has opened, its probes will close it.",
  },
};

const dialog = findAs(document, "#order", HTMLDialogElement);
const form = findAs(dialog, "form", HTMLFormElement);
const [problem, send] = [find(dialog, ".problem"), find(dialog, "[name=send]")];
const field = (/** @type {string} */ selector) => findAs(form, `input${selector}`, HTMLInputElement);
/** @type {(name: string) => void} */
let changed = () => {};

find(dialog, "[name=cancel]").addEventListener("click", () => dialog.close());
form.addEventListener("input", validate);

/** @param {(name: string) => void} listener Called with a breaker's name when the sidecar has changed it. */
export function onChange(listener) {
  changed = listener;
}

/**
 * @param {string} kind
 * @param {Breaker} breaker
 */
export function askToConfirm(kind, { name, forced, fleet, mode }) {
  const action = ACTIONS[kind];
  if (action === undefined) return;
  const caveats = [
    fleet && (action.route === "drill" ? "No other node is affected." : "This applies to the whole fleet."),
    mode === "observe" && "In observe mode, no call is refused.",
  ];
  form.reset();
  for (const set of form.querySelectorAll("fieldset")) set.hidden = set.disabled = !action.fields.includes(set.name);
  // Forcing a forced breaker is how its force is extended, which must not flip it.
  field(`[name=state][value=${forced?.state ?? "open"}]`).checked = true;
  if (kind === "drill") field("[name=for]").value = "1 min";
  field("[name=reason]").required = kind === "force";
  validate();
  setText(find(dialog, "h2"), `${action.title} ${name}`);
  setText(find(dialog, ".effect"), [action.effect, ...caveats.filter(Boolean)].join(" "));
  setText(send, action.title.replace(/ .*/, ""));
  setText(problem, "");
  form.onsubmit = async (event) => {
    event.preventDefault();
    // Unlike `disabled`, this leaves the focus on the button.
    if (send.ariaDisabled === "true") return;
    send.ariaDisabled = "true";
    try {
      await change(action.method, name, action.route, body());
      dialog.close();
      changed(name);
    } catch (error) {
      setText(problem, explain(/** @type {Error} */ (error)));
    } finally {
      send.ariaDisabled = null;
    }
  };
  dialog.showModal();
  form.querySelector("fieldset:enabled :checked")?.closest("input")?.focus();
}

/** Applies the rules that the markup cannot state. */
function validate() {
  const [reason, fault] = [field("[name=reason]"), field("[name=fault]:checked").value];
  reason.setCustomValidity(reason.required && reason.value.trim() === "" ? "Give a reason, for whoever looks next." : "");
  field("[name=status]").disabled = fault !== "status";
  field("[name=delay]").required = fault === "delay";
}

/** The form as the API takes it. A field that is disabled or empty is left out. */
function body() {
  const data = new FormData(form);
  const text = (/** @type {string} */ name) => String(data.get(name) ?? "").trim() || undefined;
  const number = (/** @type {string} */ name) => (data.has(name) ? Number(text(name)) : undefined);
  const duration = (/** @type {string} */ name) => text(name) && toApiDuration(text(name) ?? "");
  return {
    state: text("state"),
    status: number("status"),
    reset: text("fault") === "reset" || undefined,
    hang: text("fault") === "hang" || undefined,
    delay: duration("delay"),
    percent: number("percent"),
    for: duration("for"),
    reason: text("reason"),
  };
}

/** @param {Error} error */
function explain(error) {
  if (error.name === "TimeoutError") {
    return `The sidecar did not answer within ${span(TIMEOUT_MS)}. It may still act on this, so look before you send it again.`;
  }
  return error instanceof TypeError ? "The sidecar cannot be reached." : error.message;
}
