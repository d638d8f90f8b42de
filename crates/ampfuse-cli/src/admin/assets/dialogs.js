// The dialog that forces, releases or resets a breaker. The event that follows refreshes the page.

/** @import {Breaker} from "./api.js" */
import { order } from "./api.js";
import { find, findAs, setText } from "./dom.js";
import { capital } from "./format.js";

/** @type {Record<string, {method: string, route: string, effect: string}>} */
const ORDERS = {
  force: { method: "PUT", route: "force", effect: "It stays in that state until the time is up, or it is released." },
  release: { method: "DELETE", route: "force", effect: "The force ends, and the breaker decides for itself again." },
  reset: { method: "POST", route: "reset", effect: "It closes now, and forgets its force and the failures that it has counted." },
};

const dialog = findAs(document, "#order", HTMLDialogElement);
const form = findAs(dialog, "form", HTMLFormElement);
const problem = find(dialog, ".problem");

find(dialog, "[name=cancel]").addEventListener("click", () => dialog.close());

/**
 * @param {string} kind
 * @param {Breaker} breaker
 */
export function askForOrder(kind, { name, fleet, mode }) {
  const chosen = ORDERS[kind];
  if (chosen === undefined) return;
  const [forceFields, reason] = [findAs(form, "fieldset", HTMLFieldSetElement), findAs(form, "[name=reason]", HTMLInputElement)];
  const caveats = [fleet && "This applies to the whole fleet.", mode === "observe" && "In observe mode, no call is refused."];
  form.reset();
  forceFields.hidden = forceFields.disabled = kind !== "force";
  reason.required = kind === "force";
  setText(find(dialog, "h2"), `${capital(kind)} ${name}`);
  setText(find(dialog, ".effect"), [chosen.effect, ...caveats.filter(Boolean)].join(" "));
  setText(find(dialog, "[name=send]"), capital(kind));
  setText(problem, "");
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await order(chosen.method, name, chosen.route, Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (error) {
      setText(problem, error instanceof TypeError ? "The sidecar cannot be reached." : /** @type {Error} */ (error).message);
    }
  };
  dialog.showModal();
}
