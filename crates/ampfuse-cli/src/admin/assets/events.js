// The live list of events. A limit's run of moves one way makes one entry, and never displaces the others.

/** @import {LimitEvent, SidecarEvent} from "./api.js" */
import { streamEvents } from "./api.js";
import { arrange, find, findAs, fromTemplate, setIcon, setText } from "./dom.js";
import { STATES, clock, latency, whole } from "./format.js";

/**
 * @typedef {{event: SidecarEvent, element?: HTMLElement}} Entry
 * @typedef {{event: LimitEvent, element?: HTMLElement}} LimitEntry
 */

const KEPT = 200;
const KEPT_LIMITS = 10;
const SUCCESSION_MS = 5000;
const VERBS = { open: "opened", half_open: "is half-open", closed: "closed" };

const showLimits = findAs(document, "#show-limits", HTMLInputElement);
/** @type {Entry[]} */
let others = [];
/** @type {LimitEntry[]} */
let limits = [];
/** @type {AbortController | null} */
let following = null;

showLimits.addEventListener("change", show);

/**
 * Follows the stream, unless it already does. A stream that ends is taken up again by the next call.
 *
 * @param {() => void} changed Called when a breaker's state may have changed.
 */
export async function followEvents(changed) {
  if (following) return;
  following = new AbortController();
  [others, limits] = [[], []];
  show();
  try {
    for await (const events of streamEvents(following.signal)) {
      events.forEach(add);
      show();
      if (events.some(({ type }) => type !== "limit")) changed();
    }
  } catch {
    // The next poll of the breakers meets the same trouble, and reports it.
  } finally {
    following = null;
  }
}

export function dropEvents() {
  following?.abort();
}

/** @param {SidecarEvent} event */
function add(event) {
  if (event.type !== "limit") {
    others = [{ event }, ...others.slice(0, KEPT - 1)];
    return;
  }
  const last = limits.find((entry) => entry.event.breaker === event.breaker && entry.event.limit === event.limit);
  const continued = last && continues(last.event, event) ? last : undefined;
  const entry = { event: { ...event, from: continued?.event.from ?? event.from } };
  limits = [entry, ...limits.filter((other) => other !== continued).slice(0, KEPT_LIMITS - 1)];
}

/**
 * @param {LimitEvent} earlier
 * @param {LimitEvent} later
 */
function continues(earlier, later) {
  const isSameWay = earlier.to > earlier.from === later.to > later.from;
  return isSameWay && Date.parse(later.at) - Date.parse(earlier.at) < SUCCESSION_MS;
}

function show() {
  const entries = [...others, ...(showLimits.checked ? limits : [])].sort((a, b) => b.event.seq - a.event.seq);
  arrange(find(document, "#events ol"), entries.map((entry) => (entry.element ??= render(entry.event))));
}

/** @param {SidecarEvent} event */
function render(event) {
  const [element, { icon, tone, title, detail }] = [fromTemplate("event"), describe(event)];
  element.dataset.tone = tone;
  setIcon(element, icon);
  setText(find(element, "b"), event.breaker ?? "Configuration");
  setText(find(element, "span"), title);
  setText(find(element, ".detail"), detail);
  Object.assign(find(element, "time"), { textContent: clock(event.at), dateTime: event.at, title: event.at });
  return element;
}

/** @param {SidecarEvent} event */
function describe(event) {
  const reason = event.reason ? `“${event.reason}”` : "";
  switch (event.type) {
    case "transition": {
      const title = event.from === "half_open" && event.to === "open" ? "reopened" : VERBS[event.to];
      return { icon: event.to, tone: STATES[event.to].tone, title, detail: `${event.message} ${reason}` };
    }
    case "force": {
      const { word, tone } = STATES[event.to];
      const title = event.forced ? `forced ${word}` : `is released, and ${word}`;
      return { icon: event.to, tone: event.forced && event.to === "closed" ? "warn" : tone, title, detail: reason };
    }
    case "limit": {
      const unit = event.limit === "timeout" ? latency : whole;
      const title = `${event.limit} ${event.to > event.from ? "rose" : "fell"}`;
      const detail = event.message.replace(/^.*?(?=, because)/, `From ${unit(event.from)} to ${unit(event.to)}`);
      return { icon: "limit", tone: "plain", title, detail };
    }
    case "reload":
      return event.applied
        ? { icon: "reload", tone: "plain", title: "reloaded", detail: "" }
        : { icon: "reload", tone: "bad", title: "rejected", detail: event.message };
  }
}
