// Numbers, times and states in words.

/** How each state is named and coloured. */
export const STATES = {
  closed: { word: "closed", tone: "good" },
  half_open: { word: "half-open", tone: "warn" },
  open: { word: "open", tone: "bad" },
};

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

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
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.round(minutes / 1440)} days`;
}

/** @param {string | number} time */
export const clock = (time) => CLOCK.format(new Date(time));

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
