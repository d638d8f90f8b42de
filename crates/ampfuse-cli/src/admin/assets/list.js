// The headline, and the breakers: worst first, filtered, and a page at a time, so that 1,000 cost what 25 do.

/** @import {Breaker, History} from "./api.js" */
import { arrange, find, findAs, setText } from "./dom.js";
import { STATES, counted, rate, whole } from "./format.js";
import { Row } from "./row.js";

const PAGE_SIZE = 25;
const NAMES = new Intl.Collator("en", { numeric: true });

const filter = findAs(document, "#filter", HTMLInputElement);
const pages = find(document, "#pages");
/** @type {Map<string, Row>} */
let rows = new Map();
let page = 0;

/** @param {() => void} changed Called when other breakers are wanted. */
export function onSelection(changed) {
  filter.addEventListener("input", () => {
    page = 0;
    changed();
  });
  for (const button of pages.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "true") return;
      page += Number(button.value);
      scrollTo(0, 0);
      changed();
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    filter.focus();
  });
}

/**
 * Higher is worse. It is coarse, so that cards do not trade places with every call.
 *
 * @param {Breaker} breaker
 */
function severity({ state, forced, recent: { success, failed, refused } }) {
  if (state !== "closed") return state === "open" ? 9 : 8;
  const calls = success + failed + refused;
  if (failed + refused > 0) return 3 + Math.floor((4 * (failed + refused)) / calls);
  return forced ? 2 : Math.sign(calls);
}

/** @param {Breaker} breaker */
function isWanted({ name, upstreams, state, forced }) {
  const wanted = filter.value.trim().toLowerCase();
  const states = [STATES[state].word, state, forced && "forced"];
  return states.includes(wanted) || [name, ...upstreams].some((text) => text.toLowerCase().includes(wanted));
}

/**
 * The breakers of the current page.
 *
 * @param {Breaker[]} all
 */
export function select(all) {
  const wanted = all.filter(isWanted).sort((a, b) => severity(b) - severity(a) || NAMES.compare(a.name, b.name));
  const last = Math.max(0, Math.ceil(wanted.length / PAGE_SIZE) - 1);
  page = Math.max(0, Math.min(page, last));
  const [first, shown] = [page * PAGE_SIZE, wanted.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)];
  pages.hidden = last === 0;
  setText(find(pages, "span"), `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(wanted.length)}`);
  find(pages, "[value='-1']").ariaDisabled = String(page === 0);
  find(pages, "[value='1']").ariaDisabled = String(page === last);
  return shown;
}

/**
 * @param {Breaker[]} all
 * @param {Breaker[]} shown
 * @param {History} history
 */
export function showBreakers(all, shown, history) {
  summarise(all);
  const none = find(document, "#none");
  none.hidden = shown.length > 0;
  setText(none, all.length > 0 ? "No breaker matches the filter." : "An unlisted host gets a breaker at its first call.");
  rows = new Map(shown.map((breaker) => [breaker.name, rows.get(breaker.name) ?? new Row(breaker, history)]));
  arrange(find(document, "#breakers"), [...rows.values()].map((row) => row.element));
  shown.forEach((breaker) => rows.get(breaker.name)?.update(breaker, history));
}

/** @param {Breaker[]} all */
function summarise(all) {
  const troubled = all.filter(({ state }) => state !== "closed");
  const sum = (/** @type {"success" | "failed" | "refused"} */ outcome) =>
    rate(all.reduce((total, { recent }) => total + recent[outcome] / recent.seconds, 0));
  const totals = `${sum("success")} served · ${sum("failed")} failed · ${sum("refused")} refused`;
  setText(find(document, "#headline"), headline(all, troubled));
  setText(find(document, "#totals"), `${counted(all.length, "breaker")} · ${totals}, over the last 10s`);
  setText(find(document, "#place"), all[0]?.fleet ? `${location.host} · node ${all[0].fleet.node}` : location.host);
  document.title = troubled.length > 0 ? `(${troubled.length} not closed) ampfuse` : "ampfuse";
}

/**
 * @param {Breaker[]} all
 * @param {Breaker[]} troubled
 */
function headline(all, troubled) {
  const [first] = troubled;
  if (first === undefined) return all.length === 0 ? "No breakers yet" : "Every breaker is closed";
  if (troubled.length === 1) return `${first.name} is ${first.forced ? "forced " : ""}${STATES[first.state].word}`;
  const states = [...new Set(troubled.map(({ state }) => STATES[state].word))].sort().reverse();
  return `${whole(troubled.length)} breakers are ${states.join(" or ")}`;
}
