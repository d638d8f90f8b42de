// Numbers, times and states in words.

/** How each state is named and coloured. */
export const STATES = {
  closed: { word: "closed", tone: "good" },
  half_open: { word: "half-open", tone: "warn" },
  open: { word: "open", tone: "bad" },
};

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "long", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const LIST = new Intl.ListFormat("en-GB");

/** @param {number} value */
export const amount = (value) => SHORT.format(Number(value.toFixed(value < 0.1 ? 2 : value < 10 ? 1 : 0)));

/** @param {number} value */
export const whole = (value) => value.toLocaleString("en");

/** @param {number} perSecond */
export const rate = (perSecond) => `${amount(perSecond)}/s`;

/** @param {number} ms */
export const latency = (ms) => (ms < 999.5 ? `${amount(ms)}ms` : `${amount(ms / 1000)}s`);

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const minutes = Math.round(seconds / 60);
  if (seconds < 100) return `${seconds}s`;
  if (minutes < 100) return `${minutes} min`;
  if (minutes >= 48 * 60) return `${Math.round(minutes / 1440)} days`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 === 0 ? "" : ` ${minutes % 60} min`}`;
}

/**
 * Turns a duration as people and this page write it, such as "1 h 30 min", into the API's "1h30m".
 * Other text is left for the API to reject.
 *
 * @param {string} text
 */
export const toApiDuration = (text) =>
  text
    .toLowerCase()
    .replace(/\s*([a-zµ]+)\s*/g, "$1")
    .replace(/([\d.]+)d(ays?)?/, (_, days) => `${days * 24}h`)
    .replace(/(?<=\d)(hours?|hrs?|minutes?|mins?|seconds?|secs?)/g, (unit) => unit.charAt(0))
    .trim();

/**
 * The browser's local time with its zone, since logs are in UTC. It has the date too, unless that is today.
 *
 * @param {string | number} time
 */
export function clock(time) {
  const date = new Date(time);
  return `${date.toDateString() === new Date().toDateString() ? "" : `${DAY.format(date)}, `}${CLOCK.format(date)}`;
}

/** @param {string[]} items */
export const listed = (items) => LIST.format(items);

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
