// A breaker's two charts, in SVG and in whole pixels.

/** @import {History, Step} from "./api.js" */
import { STATES, counted, latency, rate, span } from "./format.js";

const TOP = 16;
const BASE = 88;
const OUTCOMES = /** @type {const} */ (["failed", "success", "refused"]);

/** One chart being drawn: time across, and a value from zero to a round number upwards. */
class Plot {
  /** @type {Element[]} */
  shapes = [];

  /**
   * @param {number} width
   * @param {History} history
   * @param {number} highest
   * @param {(value: number) => string} unit
   */
  constructor(width, history, highest, unit) {
    const power = 10 ** Math.floor(Math.log10(highest || 1));
    this.ceiling = ([1, 1.5, 2, 3, 4, 5, 6, 8].find((factor) => factor * power >= highest) ?? 10) * power;
    this.steps = history.steps;
    this.width = width;
    this.path("grid", `M0 ${TOP + 0.5}H${width}M0 ${BASE + 0.5}H${width}`);
    this.text("", 0, TOP - 4, unit(this.ceiling));
    this.text("", 0, BASE + 14, `${history.steps * history.step_seconds / 60} min ago`);
    this.text("end", width, BASE + 14, "now");
  }

  /**
   * A step's left and right edges.
   *
   * @param {number} stepsAgo
   * @returns {[number, number]}
   */
  edges(stepsAgo) {
    const at = (/** @type {number} */ ago) => Math.round(this.width * (1 - ago / this.steps));
    return [at(stepsAgo + 1), at(stepsAgo)];
  }

  /** @param {number} value */
  y(value) {
    return BASE - ((BASE - TOP) * value) / this.ceiling;
  }

  /**
   * @param {string} kind
   * @param {string} outline
   */
  path(kind, outline) {
    this.add("path", { class: kind, d: outline });
  }

  /**
   * @param {string} kind
   * @param {number} x
   * @param {number} y
   * @param {string} words
   */
  text(kind, x, y, words) {
    this.add("text", { class: kind, x, y }).textContent = words;
  }

  /**
   * Shades whole steps.
   *
   * @param {string} kind
   * @param {number} oldest
   * @param {number} newest
   */
  band(kind, oldest, newest) {
    const [[left], [, right]] = [this.edges(oldest), this.edges(newest)];
    this.path(kind, `M${left} ${TOP}H${right}V${BASE}H${left}z`);
    return { left, right };
  }

  /**
   * @param {string} tag
   * @param {Record<string, string | number>} attributes
   */
  add(tag, attributes) {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => shape.setAttribute(name, String(value)));
    this.shapes.push(shape);
    return shape;
  }

  /**
   * @param {SVGElement} svg
   * @param {number | null} cursor
   * @param {string} label
   */
  show(svg, cursor, label) {
    if (cursor !== null) this.band("cursor", cursor, cursor);
    svg.setAttribute("aria-label", label);
    svg.replaceChildren(...this.shapes);
  }
}

/**
 * The unbroken runs of steps that meet a condition.
 *
 * @param {Step[]} steps
 * @param {(step: Step) => boolean} meets
 */
function runs(steps, meets) {
  /** @type {{oldest: number, newest: number, steps: Step[]}[]} */
  const found = [];
  for (const step of steps.filter(meets)) {
    const run = found.at(-1);
    if (run?.newest === step.steps_ago + 1) Object.assign(run, { newest: step.steps_ago }).steps.push(step);
    else found.push({ oldest: step.steps_ago, newest: step.steps_ago, steps: [step] });
  }
  return found;
}

/**
 * Calls a second, stacked by outcome, over the times when the breaker was not closed.
 *
 * @param {SVGElement} svg
 * @param {History} history
 * @param {Step[]} steps
 * @param {number | null} cursor
 */
export function drawCalls(svg, history, steps, cursor) {
  const rates = steps.map((step) => (step.success + step.failed + step.refused) / step.seconds);
  const plot = new Plot(svg.clientWidth, history, Math.max(0, ...rates), rate);
  for (const state of /** @type {const} */ (["open", "half_open"])) {
    for (const run of runs(steps, (step) => step.state === state)) {
      const { left, right } = plot.band(state, run.oldest, run.newest);
      const { word } = STATES[state];
      if (left > 44 && right - left > word.length * 6.5) plot.text(state, left, TOP - 4, word);
    }
  }
  const bars = { failed: "", success: "", refused: "" };
  for (const step of steps) {
    const [left, right] = plot.edges(step.steps_ago);
    let bottom = BASE;
    for (const outcome of OUTCOMES.filter((outcome) => step[outcome] > 0)) {
      // One failure among thousands of calls must still be seen.
      const top = bottom - Math.max(2, Math.round(BASE - plot.y(step[outcome] / step.seconds)));
      bars[outcome] += `M${left} ${bottom}V${top}H${right - 1}V${bottom}z`;
      bottom = top;
    }
  }
  OUTCOMES.forEach((outcome) => plot.path(outcome, bars[outcome]));
  const [failed, served, refused] = OUTCOMES.map((outcome) => steps.reduce((sum, step) => sum + step[outcome], 0));
  const shown = span(history.steps * history.step_seconds * 1000);
  plot.show(svg, cursor, `In ${shown}: ${counted(served ?? 0, "call")} served, ${failed} failed and ${refused} refused.`);
}

/**
 * The mean latency and, where it is near enough to matter, the timeout.
 *
 * @param {SVGElement} svg
 * @param {History} history
 * @param {Step[]} steps
 * @param {number | null} cursor
 */
export function drawLatency(svg, history, steps, cursor) {
  const highest = (/** @type {"mean_ms" | "timeout_ms"} */ key) => Math.max(0, ...steps.map((step) => step[key] ?? 0));
  const [slowest, timeout] = [highest("mean_ms"), highest("timeout_ms")];
  const isNear = timeout <= slowest * 5;
  const plot = new Plot(svg.clientWidth, history, Math.max(slowest, isNear ? timeout : 0) * 1.15, latency);
  const lines = (/** @type {"mean_ms" | "timeout_ms"} */ key) =>
    runs(steps, (step) => step[key] !== null).map((run) => {
      const [[left], [, right]] = [plot.edges(run.oldest), plot.edges(run.newest)];
      const heights = run.steps.map((step) => plot.y(step[key] ?? 0).toFixed(1));
      const middles = heights.map((y, index) => `${left + ((right - left) * (index + 0.5)) / heights.length} ${y}`);
      return { left, outline: `M${left} ${heights[0]}L${middles.join("L")}H${right}` };
    });
  for (const { left, outline } of lines("mean_ms")) {
    plot.path("under", `${outline}V${BASE}H${left}z`);
    plot.path("mean", outline);
  }
  if (isNear) lines("timeout_ms").forEach(({ outline }) => plot.path("timeout", outline));
  plot.show(svg, cursor, `The mean latency was at most ${latency(slowest)}.`);
}
