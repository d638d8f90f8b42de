// The endpoints and parts in an upstream's card. Each links to a card of its own.

/** @import {Breaker} from "./api.js" */
import { arrange, find, findAs, fromTemplate, setText } from "./dom.js";
import { addressWith } from "./filter.js";
import { counted, latency, listed, rate, whole } from "./format.js";
import { needsAttention, showBadge, whyHeldBack } from "./health.js";

const MOST_SHOWN = 8;

export class Members {
  /** @type {Map<string, HTMLElement>} */
  items = new Map();

  /** @param {HTMLElement} card */
  constructor(card) {
    this.element = find(card, ".members");
    this.summary = find(card, ".troubled");
  }

  /** @param {Breaker[]} members Worst first. */
  update(members) {
    const [shown, more] = [members.slice(0, MOST_SHOWN), members.length - MOST_SHOWN];
    const troubled = members.filter((member) => needsAttention(member) && !member.forced?.inherited);
    const parts = troubled.filter(({ part }) => part !== null).length;
    const counts = [counted(troubled.length - parts, "endpoint"), counted(parts, "part")].filter((it) => !it.startsWith("0"));
    this.summary.hidden = troubled.length === 0;
    setText(this.summary, `${listed(counts)} ${troubled.length === 1 ? "needs" : "need"} attention`);
    this.element.hidden = shown.length === 0;
    this.items = new Map(shown.map((member) => [member.name, fill(this.items.get(member.name) ?? create(member), member)]));
    arrange(find(this.element, "ul"), [...this.items.values()]);
    setText(find(this.element, ":scope > p"), more > 0 ? `And ${whole(more)} more, none of them worse. The filter finds them.` : "");
  }
}

/** @param {Breaker} member */
function create({ name, endpoint, part }) {
  const item = fromTemplate("member");
  setText(find(item, ".kind"), part === null ? "Endpoint" : "Part");
  const textContent = [part, endpoint].filter((word) => word !== null).join(" at ");
  Object.assign(findAs(item, "a", HTMLAnchorElement), { textContent, href: addressWith(name), title: name });
  return item;
}

/**
 * @param {HTMLElement} item
 * @param {Breaker} member
 */
function fill(item, member) {
  const { seconds, success, failed, refused, mean_ms } = member.recent;
  const figures = [
    `${rate(success / seconds)} served`,
    failed > 0 && `${rate(failed / seconds)} failed`,
    refused > 0 && `${rate(refused / seconds)} refused`,
    mean_ms !== null && latency(mean_ms),
  ];
  const { forced, state, last_trip, throttle, drill } = member;
  const reasons = [
    forced ? !forced.inherited && forced.reason && `Reason: ${forced.reason}` : state !== "closed" && last_trip?.message,
    whyHeldBack(member),
    throttle?.message,
    drill && `Drill: ${drill.message}`,
  ];
  showBadge(item, member);
  setText(find(item, ".figures"), figures.filter(Boolean).join(" · "));
  setText(find(item, ".detail"), reasons.filter(Boolean).join(" "));
  return item;
}
