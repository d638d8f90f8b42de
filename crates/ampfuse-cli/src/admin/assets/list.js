// The cards: worst first, filtered, and a page at a time, so that 1,000 breakers cost what 25 do.

/** @import {Breaker, History} from "./api.js" */
import { Card } from "./card.js";
import { arrange, find, setText } from "./dom.js";
import { currentFilter, filterField } from "./filter.js";
import { whole } from "./format.js";
import { rank } from "./health.js";

/**
 * @typedef {{breaker: Breaker, members: Breaker[], rank: number}} Group A card's breaker, with its endpoints and parts.
 * @typedef {{groups: Group[], focus: {name: string, selector: string} | null}} Selection
 */

const PAGE_SIZE = 25;
const NAMES = new Intl.Collator("en", { numeric: true });
const FORCE_BUTTON = "[value=force]";

const [list, pages] = [find(document, "#breakers"), find(document, "#pages")];
/** @type {Map<string, Card>} */
let cards = new Map();
let page = 0;
let hasTurnedPage = false;
/** @type {string | null} */
let followed = null;

/** @param {() => void} changed Called when other breakers are wanted. */
export function onSelection(changed) {
  filterField.addEventListener("input", () => {
    page = 0;
    changed();
  });
  for (const button of pages.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "true") return;
      page += Number(button.value);
      hasTurnedPage = true;
      changed();
    });
  }
}

/**
 * An action changes a breaker's rank, so the next update turns to wherever its card has gone, and focuses that.
 *
 * @param {string} name
 */
export function follow(name) {
  followed = name;
}

/**
 * The groups that pass the filter, worst first. An endpoint or a part gets a card when the filter is its full name.
 *
 * @param {Breaker[]} all
 * @returns {Group[]}
 */
function filtered(all) {
  const named = all.find(({ name, parent }) => parent !== null && name === filterField.value.trim());
  if (named) return [{ breaker: named, members: [], rank: 0 }];
  const passes = currentFilter();
  /** @type {Map<string, Group>} */
  const groups = new Map();
  // The API lists each upstream just before its endpoints and parts, and those worst first.
  for (const breaker of all) {
    if (breaker.parent === null) groups.set(breaker.name, { breaker, members: [], rank: rank(breaker) });
    const group = breaker.parent !== null && passes(breaker) && groups.get(breaker.parent);
    if (group) Object.assign(group, { rank: Math.min(group.rank, rank(breaker) + 0.25) }).members.push(breaker);
  }
  return [...groups.values()]
    .filter(({ breaker, members }) => members.length > 0 || passes(breaker))
    .sort((a, b) => a.rank - b.rank || NAMES.compare(a.breaker.name, b.breaker.name));
}

/**
 * What the current page is to show.
 *
 * @param {Breaker[]} all
 * @returns {Selection}
 */
export function select(all) {
  const wanted = filtered(all);
  const last = Math.max(0, Math.ceil(wanted.length / PAGE_SIZE) - 1);
  const place = wanted.findIndex(({ breaker }) => breaker.name === followed);
  page = place >= 0 ? Math.floor(place / PAGE_SIZE) : Math.max(0, Math.min(page, last));
  const [first, groups] = [page * PAGE_SIZE, wanted.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)];
  pages.hidden = last === 0;
  setText(find(pages, "span"), `${whole(first + 1)} to ${whole(first + groups.length)} of ${whole(wanted.length)}`);
  find(pages, "[value='-1']").ariaDisabled = String(page === 0);
  find(pages, "[value='1']").ariaDisabled = String(page === last);
  const name = followed ?? (hasTurnedPage ? groups[0]?.breaker.name : undefined);
  const focus = name === undefined ? null : { name, selector: followed === null ? "h2" : FORCE_BUTTON };
  [followed, hasTurnedPage] = [null, false];
  return { groups, focus };
}

/**
 * @param {Selection} selection
 * @param {History} history
 * @param {boolean} hasBreakers
 */
export function showBreakers({ groups, focus }, history, hasBreakers) {
  const none = find(document, "#none");
  none.hidden = groups.length > 0;
  setText(none, hasBreakers ? "No breaker matches the filter." : "An unlisted host gets a breaker at its first call.");
  const focused = document.activeElement;
  const focusedCard = focused?.closest(".breaker");
  cards = new Map(groups.map(({ breaker }) => [breaker.name, cards.get(breaker.name) ?? new Card(breaker, history)]));
  arrange(list, [...cards.values()].map((card) => card.element));
  for (const { breaker, members } of groups) {
    cards.get(breaker.name)?.update(breaker, history);
    cards.get(breaker.name)?.members.update(members);
  }
  const target = focus && cards.get(focus.name);
  if (target) {
    find(target.element, focus.selector).focus({ preventScroll: true });
    target.element.scrollIntoView({ block: "nearest" });
  } else if (focusedCard && !focused?.checkVisibility()) {
    // The focused control has been hidden, or its card has left the page.
    (focusedCard.isConnected ? find(focusedCard, FORCE_BUTTON) : filterField).focus({ preventScroll: true });
  }
}
