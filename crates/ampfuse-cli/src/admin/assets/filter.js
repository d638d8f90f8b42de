// The filter. Its text is in the page's address, so it outlasts a reload and can be sent to a colleague.

/** @import {Breaker} from "./api.js" */
import { findAs } from "./dom.js";

/** A word of the filter that is one of these asks for a state. Any other is looked for in names. */
const STATE_WORDS = new Map(
  /** @type {[string, (breaker: Breaker) => boolean][]} */ ([
    ["closed", ({ state }) => state === "closed"],
    ["open", ({ state }) => state === "open"],
    ["half-open", ({ state }) => state === "half_open"],
    ["forced", ({ forced }) => forced !== null],
    ["throttled", ({ throttle }) => throttle !== null],
    ["failing", ({ condition }) => condition === "failing"],
    ["drill", ({ drill }) => drill !== null],
    ["observing", ({ mode }) => mode === "observe"],
  ]),
);

export const filterField = findAs(document, "#filter", HTMLInputElement);

filterField.value = new URLSearchParams(location.search).get("filter") ?? "";
filterField.addEventListener("input", () => history.replaceState(null, "", addressWith(filterField.value)));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  filterField.focus();
});

/** @param {string} filter */
export function addressWith(filter) {
  const address = new URL(location.href);
  [address.search, address.hash] = [filter === "" ? "" : String(new URLSearchParams({ filter })), ""];
  return address.href;
}

/**
 * The filter as it now reads. A breaker passes if it matches every word.
 *
 * @returns {(breaker: Breaker) => boolean}
 */
export function currentFilter() {
  const words = filterField.value.toLowerCase().replace(/(?<!\S)half[\s_-]*open(?!\S)/, "half-open").match(/\S+/g) ?? [];
  return (breaker) => {
    const names = [breaker.name, ...breaker.upstreams].map((name) => name.toLowerCase());
    return words.every((word) => {
      const hasState = STATE_WORDS.get(word);
      return hasState ? hasState(breaker) || names.includes(word) : names.some((name) => name.includes(word));
    });
  };
}
