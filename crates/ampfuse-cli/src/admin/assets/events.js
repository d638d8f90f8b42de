// The live list of events. A breaker's run of failed probes makes one entry, and so does a limit's run of moves one way.

/** @import {LimitEvent, SidecarEvent} from "./api.js" */
import { arrange, find, findAs, fromTemplate, setIcon, setText } from "./dom.js";
import { STATES, clock, latency, span, whole } from "./format.js";

/**
 * @typedef {{event: SidecarEvent, element?: HTMLElement, failedRounds?: number}} Entry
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
let latestSeq = 0;

showLimits.addEventListener("change", show);

/** The `seq` of the latest event that is listed. */
export const lastSeen = () => latestSeq;

/**
 * Empties the list for a sidecar that the page has not seen before, since each process numbers its events from 1.
 *
 * @param {string} started
 */
export function startEvents(started) {
  const message = "Forces and drills do not outlast a restart, but for a force that a fleet holds.";
  [others, limits, latestSeq] = [[{ event: { seq: 0, at: started, type: "other", message } }], [], 0];
}

/** @param {SidecarEvent[]} events */
export function showEvents(events) {
  events.forEach(add);
  latestSeq = events.at(-1)?.seq ?? latestSeq;
  show();
}

/** @param {SidecarEvent} event */
const isProbing = (event) => event.type === "transition" && event.from !== "closed" && event.to !== "closed";

/** @param {SidecarEvent} event */
function add(event) {
  if (event.type !== "limit") {
    const last = others.find((entry) => entry.event.breaker === event.breaker);
    const continued = last && isProbing(last.event) && isProbing(event) ? last : undefined;
    const failedRounds = (continued?.failedRounds ?? 0) + Number(isProbing(event) && "to" in event && event.to === "open");
    others = [{ event, failedRounds }, ...others.filter((other) => other !== continued).slice(0, KEPT - 1)];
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
  arrange(find(document, "#events ol"), entries.map((entry) => (entry.element ??= render(entry))));
}

/** @param {Entry} entry */
function render({ event, failedRounds = 0 }) {
  const [element, { icon, tone, title, detail }] = [fromTemplate("event"), describe(event)];
  element.dataset.tone = tone;
  setIcon(element, icon);
  setText(find(element, "b"), event.breaker ?? (event.type === "reload" ? "Configuration" : "ampfuse"));
  setText(find(element, "span"), title);
  setText(find(element, ".detail"), failedRounds > 1 ? `${detail.trim()} ${whole(failedRounds)} rounds have failed in a row.` : detail);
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
      const ending = `is ${word}: its force ${event.expired ? `expired${event.for_ms ? ` after ${span(event.for_ms)}` : ""}` : "was released"}`;
      const title = event.forced ? `forced ${word} ${lasting(event)}` : ending;
      return { icon: event.to, tone: event.forced && event.to === "closed" ? "warn" : tone, title, detail: reason };
    }
    case "throttle": {
      const [tone, title] = event.throttled ? ["warn", "is throttled"] : ["good", "is no longer throttled"];
      return { icon: "throttle", tone, title, detail: event.message };
    }
    case "drill": {
      const title = event.active ? `is in a drill ${lasting(event)}` : "is out of its drill";
      return { icon: "drill", tone: "plain", title, detail: `${event.message} ${reason}` };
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
    default:
      return { icon: "reload", tone: "plain", title: event.seq === 0 ? "started" : "", detail: event.message };
  }
}

/** @param {{for_ms?: number}} event */
function lasting({ for_ms }) {
  return for_ms === undefined ? "until it is released" : `for ${span(for_ms)}`;
}
