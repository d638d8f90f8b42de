// Banners about the sidecar itself: that it is stopping, has restarted, rejects its file or has lost its fleet.

/** @import {Breaker, Sidecar} from "./api.js" */
import { find, setText } from "./dom.js";
import { clock, listed, whole } from "./format.js";

/**
 * @typedef {{name: string, until: string | null}} Force
 * @typedef {{started: string, forces: Force[], lost: Force[] | null}} Memory
 */

/** It is in the tab's storage, so that reloading a page that has gone offline does not hide a restart. */
const MEMORY_KEY = `ampfuse-forces ${location.pathname}`;
const MOST_NAMES = 5;

const restarted = find(document, "#restarted");
/** @type {Memory | null} */
let memory = JSON.parse(sessionStorage.getItem(MEMORY_KEY) ?? "null");

find(restarted, "button").addEventListener("click", () => {
  if (memory) memory.lost = null;
  restarted.hidden = true;
  find(document, "#filter").focus();
});

/**
 * @param {Sidecar} sidecar
 * @param {Breaker[]} all
 */
export function showNotices(sidecar, all) {
  find(document, "#draining").hidden = !sidecar.draining;
  find(document, "#rejected").hidden = !sidecar.reload_rejected;
  find(document, "#alone").hidden = sidecar.fleet_connected !== false;

  const forces = all.flatMap(({ name, forced }) => (forced && !forced.inherited ? [{ name, until: forced.until }] : []));
  const names = new Set(forces.map(({ name }) => name));
  const hasRestarted = memory !== null && memory.started !== sidecar.started;
  const earlier = memory && hasRestarted ? [...(memory.lost ?? []), ...memory.forces] : memory?.lost;
  // A fleet or an operator may bring a force back, and one that would have ended by now is no loss.
  const isLost = (/** @type {Force} */ { name, until }) =>
    !names.has(name) && (until === null || Date.parse(until) > Date.parse(sidecar.now));
  memory = { started: sidecar.started, forces, lost: earlier?.filter(isLost) ?? null };
  sessionStorage.setItem(MEMORY_KEY, JSON.stringify(memory));

  restarted.hidden = memory.lost === null;
  setText(find(restarted, "span"), `The sidecar restarted at ${clock(sidecar.started)}.${losses(memory.lost ?? [])}`);
}

/** @param {Force[]} lost */
function losses(lost) {
  if (lost.length === 0) return "";
  const names = lost.slice(0, MOST_NAMES).map(({ name }) => name);
  if (lost.length > MOST_NAMES) names.push(`${whole(lost.length - MOST_NAMES)} more`);
  return lost.length === 1 ? ` The force on ${names[0]} was lost.` : ` The forces on ${listed(names)} were lost.`;
}
