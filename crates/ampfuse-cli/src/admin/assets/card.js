// One breaker's card.

/** @import {Breaker, Fleet, History, Step} from "./api.js" */
import { drawCalls, drawLatency } from "./charts.js";
import { askToConfirm } from "./dialogs.js";
import { find, findAs, fromTemplate, setText } from "./dom.js";
import { STATES, capital, clock, counted, latency, rate, span, whole } from "./format.js";
import { failedShare, showBadge, whyHeldBack } from "./health.js";
import { Members } from "./members.js";

const QUIET = { seconds: 1, success: 0, failed: 0, refused: 0, mean_ms: null, p99_within_ms: null, timeout_ms: null };

export class Card {
  element = fromTemplate("breaker");
  charts = find(this.element, ".charts");
  members = new Members(this.element);
  /**
   * The step whose figures are shown in place of the recent ones.
   *
   * @type {number | null}
   */
  cursor = null;

  /**
   * @param {Breaker} breaker
   * @param {History} history
   */
  constructor(breaker, history) {
    this.breaker = breaker;
    this.history = history;
    setText(find(this.element, "h2"), breaker.name);
    this.charts.ariaLabel = `Charts of ${breaker.name}. The left and right arrows step through time.`;
    for (const button of this.element.querySelectorAll("button")) {
      button.ariaLabel = `${capital(button.value).replace("-", " ")} ${breaker.name}`;
      button.addEventListener("click", () => askToConfirm(button.value, this.breaker));
    }
    for (const svg of this.charts.querySelectorAll("svg")) {
      svg.addEventListener("pointermove", ({ clientX }) => {
        const { right, width } = svg.getBoundingClientRect();
        this.point(Math.floor(((right - clientX) / width) * this.history.steps));
      });
      svg.addEventListener("pointerleave", () => this.point(null));
    }
    this.charts.addEventListener("blur", () => this.point(null));
    this.charts.addEventListener("keydown", ({ key }) => {
      if (key === "ArrowLeft") this.point((this.cursor ?? -1) + 1);
      if (key === "ArrowRight") this.point((this.cursor ?? 0) - 1);
    });
  }

  /** @param {number | null} stepsAgo */
  point(stepsAgo) {
    const cursor = stepsAgo === null || stepsAgo < 0 ? null : Math.min(stepsAgo, this.history.steps - 1);
    if (cursor === this.cursor) return;
    this.cursor = cursor;
    this.charts.ariaLive = cursor !== null && this.charts === document.activeElement ? "polite" : null;
    this.update(this.breaker, this.history);
  }

  /**
   * The card must be in the document, since its charts measure themselves.
   *
   * @param {Breaker} breaker
   * @param {History} history
   */
  update(breaker, history) {
    Object.assign(this, { breaker, history });
    // The sidecar's clock, since ours may differ.
    const now = Date.parse(history.now);
    const steps = history.breakers[breaker.name] ?? [];
    const pointed = steps.find((step) => step.steps_ago === this.cursor);
    this.showState();
    setText(find(this.element, ".next"), this.cursor === null ? outlook(breaker, now) : this.moment(now, pointed));
    this.explain(now);
    this.charts.hidden = steps.length === 0;
    if (this.charts.hidden) return;
    this.showFigures(pointed);
    drawCalls(findAs(this.charts, ".calls svg", SVGElement), history, steps, this.cursor);
    drawLatency(findAs(this.charts, ".latency svg", SVGElement), history, steps, this.cursor);
  }

  showState() {
    const { forced, drill, mode } = this.breaker;
    showBadge(this.element, this.breaker);
    find(this.element, "[value=release]").hidden = forced === null || forced.inherited === true;
    find(this.element, "[value=drill]").hidden = drill !== null;
    find(this.element, "[value=stop-drill]").hidden = drill === null;
    setText(find(this.element, ".refused-label"), mode === "observe" ? "Would refuse" : "Refused");
  }

  /**
   * @param {number} now
   * @param {Step | undefined} step
   */
  moment(now, step) {
    const time = clock(now - (this.cursor ?? 0) * this.history.step_seconds * 1000);
    return `At ${time} it ${step ? `was ${STATES[step.state].word}` : "had no calls"}`;
  }

  /** @param {number} now */
  explain(now) {
    const { forced, throttle, drill, last_trip: trip, state } = this.breaker;
    const ago = trip && span(now - Date.parse(trip.at));
    const isTripped = state !== "closed" && forced === null;
    this.say(".forced", true, forced?.inherited ? "The force is above it. Reason:" : "Reason:", forced && (forced.reason || "none was given"));
    const drillText = drill && `${drill.message}${drill.reason ? ` “${drill.reason}”` : ""}`;
    this.say(".drill", true, `Drill, for ${drill && span(Date.parse(drill.until) - now)} more.`, drillText);
    const throttledFor = throttle && span(now - Date.parse(throttle.since));
    this.say(".throttle", true, `Throttled for ${throttledFor}.`, throttle && throttle.message);
    this.say(".held", true, "", whyHeldBack(this.breaker));
    this.say(".trip", isTripped, `${isTripped ? "Tripped" : "Last tripped"} ${ago} ago.`, trip && trip.message);
    const notes = find(this.element, ".notes");
    setText(notes, footnotes(this.breaker, this.history).join(" "));
    notes.hidden = notes.textContent === "";
  }

  /**
   * @param {string} selector
   * @param {boolean} isCurrent
   * @param {string} lead
   * @param {string | null} text
   */
  say(selector, isCurrent, lead, text) {
    const line = find(this.element, selector);
    line.hidden = text === null;
    line.classList.toggle("current", isCurrent);
    setText(find(line, "b"), lead);
    setText(find(line, "span"), text ?? "");
  }

  /** @param {Step | undefined} pointed */
  showFigures(pointed) {
    const isLive = this.cursor === null;
    const shown = isLive ? { ...this.breaker.recent, timeout_ms: this.breaker.timeout_ms } : (pointed ?? QUIET);
    const figures = {
      success: rate(shown.success / shown.seconds),
      failed: rate(shown.failed / shown.seconds),
      refused: rate(shown.refused / shown.seconds),
      flight: isLive ? inFlight(this.breaker) : "–",
      mean: shown.mean_ms === null ? "–" : latency(shown.mean_ms),
      p99: shown.p99_within_ms === null ? "–" : `≤ ${latency(shown.p99_within_ms)}`,
      timeout: shown.timeout_ms === null ? (shown === QUIET ? "–" : "off") : latency(shown.timeout_ms),
    };
    for (const [name, text] of Object.entries(figures)) {
      const figure = find(this.charts, `[data-figure=${name}]`);
      setText(figure, text);
      figure.classList.toggle("zero", ["0/s", "0", "–", "off"].includes(text));
    }
  }
}

/** @param {Breaker} breaker */
function inFlight({ in_flight, concurrency_limit }) {
  return concurrency_limit === null ? whole(in_flight) : `${whole(in_flight)} of ${whole(concurrency_limit)}`;
}

/**
 * What happens next.
 *
 * @param {Breaker} breaker
 * @param {number} now
 */
function outlook({ forced, state, next_probe_in_ms, recent }, now) {
  if (forced) return forced.until === null ? "Until it is released" : `Ends in ${span(Date.parse(forced.until) - now)}`;
  if (next_probe_in_ms !== null) return `Next probe in ${span(Math.max(1000, next_probe_in_ms))}`;
  if (state === "half_open") return "Probes may pass";
  return recent.failed > 0 ? `${capital(failedShare(recent))} of calls failed in the last ${recent.seconds}s` : "";
}

/**
 * @param {Breaker} breaker
 * @param {History} history
 */
function footnotes(breaker, history) {
  const { name, parent, upstreams, fleet, timeout_ms } = breaker;
  const timeout = timeout_ms === null ? "off" : latency(timeout_ms);
  const idle = `No calls have ended in this time. In flight: ${inFlight(breaker)}. Timeout: ${timeout}.`;
  return [
    history.breakers[name]?.length === 0 && idle,
    parent !== null && `It is ${breaker.part === null ? "an endpoint" : "a part"} of ${parent}.`,
    upstreams.some((upstream) => upstream !== (parent ?? name)) && `Guards ${upstreams.join(", ")}.`,
    breaker.last_timeout_change?.message,
    breaker.last_concurrency_change?.message,
    ...(fleet ? fleetNotes(fleet) : []),
  ].filter(Boolean);
}

/** @param {Fleet} fleet */
function fleetNotes({ opening, opened_by, forced_by, active_nodes }) {
  return [
    `Fleet: ${counted(active_nodes, "active node")}.`,
    opening === "node" && "It is open only on this node.",
    opening === "fleet" && `It is open on every node${opened_by === null ? "" : `, caused by ${opened_by}`}.`,
    forced_by !== null && `It was forced on ${forced_by}.`,
  ];
}
