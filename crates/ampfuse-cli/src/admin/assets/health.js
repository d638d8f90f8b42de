// A breaker's health in words, and which of two breakers is worse off.

/** @import {Breaker, Condition, Traffic} from "./api.js" */
import { find, setIcon, setText } from "./dom.js";
import { STATES, capital } from "./format.js";

/**
 * How each condition is named after "is" and coloured, worst first.
 *
 * @type {Record<Condition, {word: string, tone: string}>}
 */
const CONDITIONS = {
  open: STATES.open,
  half_open: STATES.half_open,
  throttled: { word: "throttled", tone: "warn" },
  at_limit: { word: "refusing at the concurrency limit", tone: "warn" },
  cooling_down: { word: "waiting for a quota", tone: "warn" },
  ramping: { word: "ramping up", tone: "warn" },
  failing: { word: "failing", tone: "warn" },
  avoided: { word: "being avoided", tone: "warn" },
  healthy: STATES.closed,
  idle: STATES.closed,
};
const WORST_FIRST = Object.keys(CONDITIONS);

/** @param {Breaker} breaker */
const isWell = ({ condition }) => condition === "healthy" || condition === "idle";

/**
 * Whether it refuses calls, or would if it were not observing.
 *
 * @param {Breaker} breaker
 */
const refuses = (breaker) => !isWell(breaker) && !["avoided", "failing"].includes(breaker.condition);

/** @param {Breaker} breaker */
export const onlyWouldRefuse = (breaker) => breaker.mode === "observe" && refuses(breaker);

/** @param {Breaker} breaker */
export const needsAttention = (breaker) => !isWell(breaker) || breaker.forced !== null || breaker.drill !== null;

/**
 * Lower is worse. This is the order of the API, which sorts only the endpoints and parts of each upstream.
 *
 * @param {Breaker} breaker
 */
export function rank(breaker) {
  if (breaker.condition === "failing" && breaker.forced !== null) return WORST_FIRST.indexOf("at_limit") + 0.5;
  if (isWell(breaker) && needsAttention(breaker)) return WORST_FIRST.indexOf("avoided") + 0.5;
  return WORST_FIRST.indexOf(breaker.condition);
}

/**
 * What it is, such as "open" or "forced closed and failing".
 *
 * @param {Breaker} breaker
 */
export function conditionInWords(breaker) {
  const [{ forced, state, condition }, { word }] = [breaker, CONDITIONS[breaker.condition]];
  if (forced === null) return word;
  return `forced ${STATES[state].word}${isWell(breaker) || condition === state ? "" : ` and ${word}`}`;
}

/**
 * Why a closed breaker gets or admits fewer calls, where the API has no sentence for it.
 *
 * @param {Breaker} breaker
 */
export function whyHeldBack({ condition, state, avoided }) {
  if (condition === "cooling_down") return "After a run of 429s, calls with the same credentials wait for the upstream's Retry-After.";
  if (condition === "at_limit") return "As many calls are in flight as its limit allows, so more are refused.";
  if (condition === "ramping") return "It has just closed, and lets calls back in step by step.";
  return state === "closed" && avoided !== null ? `It is ${avoided}, so other endpoints get most calls.` : null;
}

/** @param {Traffic} traffic */
export function failedShare({ success, failed }) {
  const percent = Math.round((100 * failed) / (success + failed));
  if (percent === 100 && success > 0) return "over 99%";
  return percent === 0 ? "under 1%" : `${percent}%`;
}

/**
 * Colours `element`, and fills in the badge inside it.
 *
 * @param {HTMLElement} element
 * @param {Breaker} breaker
 */
export function showBadge(element, breaker) {
  const { state, condition, forced, mode } = breaker;
  const isMild = onlyWouldRefuse(breaker) || (forced !== null && state === "closed");
  element.dataset.tone = isMild ? "warn" : CONDITIONS[condition].tone;
  const prefix = onlyWouldRefuse(breaker) ? "would be " : condition === "failing" && !forced ? "closed, but " : "";
  setIcon(element, condition === "throttled" ? "throttle" : state);
  const words = `${prefix}${conditionInWords(breaker)}${mode === "observe" ? " (observing)" : ""}`;
  setText(find(element, ".badge span"), capital(words));
}
