// The headline, the totals and the tab's title.

/** @import {Breaker} from "./api.js" */
import { find, setText } from "./dom.js";
import { counted, listed, rate, whole } from "./format.js";
import { conditionInWords, needsAttention, onlyWouldRefuse, rank } from "./health.js";

const MOST_NAMED = 3;

/** @param {Breaker[]} all */
export function showOverview(all) {
  const [troubled, upstreams] = [troubles(all), all.filter(({ parent }) => parent === null)];
  const sum = (/** @type {Breaker[]} */ breakers, /** @type {"success" | "failed" | "refused"} */ outcome) =>
    rate(breakers.reduce((total, { recent }) => total + recent[outcome] / recent.seconds, 0));
  const refused = sum(upstreams.filter(({ mode }) => mode === "enforce"), "refused");
  const totals = `${sum(upstreams, "success")} served · ${sum(upstreams, "failed")} failed · ${refused} refused`;
  setText(find(document, "#headline"), all.length === 0 ? "No breakers yet" : headline(troubled));
  setText(find(document, "#totals"), `${counted(all.length, "breaker")} · ${totals}, over the last 10s`);
  setText(find(document, "#place"), all[0]?.fleet ? `${location.host} · node ${all[0].fleet.node}` : location.host);
  document.title = troubled.length > 0 ? `(${troubled.length}) ampfuse` : "ampfuse";
}

/**
 * The breakers that need attention, worst first. So that one trouble is told once, an upstream stands for its endpoints
 * and parts if it is as badly off as they are, and otherwise they stand for it, unless it has a force or a drill.
 *
 * @param {Breaker[]} all
 */
function troubles(all) {
  const troubled = all.filter(needsAttention).sort((a, b) => rank(a) - rank(b));
  const byName = new Map(troubled.map((breaker) => [breaker.name, breaker]));
  const members = troubled.filter((breaker) => {
    const parent = breaker.parent === null ? breaker : byName.get(breaker.parent);
    return parent === undefined || rank(breaker) < rank(parent);
  });
  const [told, explained] = [new Set(members), new Set(members.map(({ parent }) => parent))];
  const standsAlone = (/** @type {Breaker} */ it) => !explained.has(it.name) || it.forced !== null || it.drill !== null;
  return troubled.filter((breaker) => (breaker.parent === null ? standsAlone(breaker) : told.has(breaker)));
}

/** @param {Breaker[]} troubled */
function headline(troubled) {
  if (troubled.length === 0) return "Every breaker is closed";
  if (troubled.length <= MOST_NAMED) return listed(troubled.map((breaker) => `${breaker.name} ${predicate(breaker, 1)}`));
  /** @type {Map<string, {example: Breaker, count: number}>} */
  const kinds = new Map();
  for (const example of troubled) {
    const key = predicate(example, 1);
    kinds.set(key, { example, count: (kinds.get(key)?.count ?? 0) + 1 });
  }
  const subject = (/** @type {number} */ count, /** @type {number} */ index) =>
    index === 0 ? counted(count, "breaker") : whole(count);
  return listed([...kinds.values()].map(({ example, count }, index) => `${subject(count, index)} ${predicate(example, count)}`));
}

/**
 * What is said of `count` breakers that are like this one.
 *
 * @param {Breaker} breaker
 * @param {number} count
 */
function predicate(breaker, count) {
  const [verb, words] = [count === 1 ? "is" : "are", conditionInWords(breaker)];
  const drill = breaker.drill === null ? "" : " in a drill";
  if (onlyWouldRefuse(breaker)) return `would be ${words}${drill} (only observing)`;
  return words === "closed" ? `${verb}${drill}` : `${verb} ${words}${drill}`;
}
