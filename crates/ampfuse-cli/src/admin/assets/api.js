// The admin API: its types, its token and its routes. Paths are relative, so any prefix works.

/**
 * @typedef {"closed" | "open" | "half_open"} State
 * @typedef {"open" | "half_open" | "throttled" | "at_limit" | "cooling_down" | "ramping" | "avoided" | "failing"
 *   | "healthy" | "idle"} Condition
 * @typedef {{now: string, started: string, draining: boolean, reload_rejected: boolean,
 *   fleet_connected: boolean | null}} Sidecar
 * @typedef {{seconds: number, success: number, failed: number, refused: number, mean_ms: number | null,
 *   p99_within_ms: number | null}} Traffic
 * @typedef {Traffic & {steps_ago: number, state: State, timeout_ms: number | null}} Step
 * @typedef {{now: string, steps: number, step_seconds: number, breakers: Record<string, Step[]>}} History
 * @typedef {{node: string, opening: "node" | "fleet" | null, opened_by: string | null, forced_by: string | null,
 *   active_nodes: number}} Fleet
 *
 * @typedef {object} Breaker
 * @property {string} name
 * @property {string[]} upstreams
 * @property {string | null} parent
 * @property {string | null} endpoint
 * @property {string | null} part
 * @property {"failing" | "slow" | null} avoided
 * @property {State} state
 * @property {Condition} condition
 * @property {"enforce" | "observe"} mode
 * @property {{state: State, reason: string, until: string | null, inherited?: true} | null} forced
 * @property {{since: string, message: string} | null} throttle
 * @property {{until: string, reason: string | null, message: string} | null} drill
 * @property {Traffic} recent
 * @property {number} in_flight
 * @property {number | null} timeout_ms
 * @property {number | null} concurrency_limit
 * @property {{message: string} | null} last_timeout_change
 * @property {{message: string} | null} last_concurrency_change
 * @property {number | null} next_probe_in_ms
 * @property {{rule: string, at: string, message: string} | null} last_trip
 * @property {Fleet | null} fleet
 *
 * @typedef {{seq: number, at: string, message: string, breaker?: string, reason?: string}} Common
 * @typedef {Common & {type: "limit", limit: string, from: number, to: number}} LimitEvent
 * @typedef {LimitEvent
 *   | Common & {type: "transition", from: State, to: State}
 *   | Common & {type: "force", to: State, forced: boolean, expired?: boolean, for_ms?: number}
 *   | Common & {type: "throttle", throttled: boolean}
 *   | Common & {type: "drill", active: boolean, for_ms?: number}
 *   | Common & {type: "other"}
 *   | Common & {type: "reload", applied: boolean}} SidecarEvent
 */

/** Sidecars under two prefixes of one site share its storage, and must not be sent each other's tokens. */
const TOKEN_KEY = `ampfuse-token ${location.pathname}`;
export const TIMEOUT_MS = 5000;

let token = sessionStorage.getItem(TOKEN_KEY);

export class Unauthorized extends Error {}

export const hasToken = () => token !== null;

/** @param {string} value */
export function setToken(value) {
  token = value;
  sessionStorage.setItem(TOKEN_KEY, value);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  // A header is bytes, and the sidecar compares those of UTF-8.
  const credentials = String.fromCharCode(...new TextEncoder().encode(`Bearer ${token}`));
  const headers = token === null ? undefined : { Authorization: credentials };
  const response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  if (response.status === 401) throw new Unauthorized("The sidecar refused the token.");
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new Error(answer?.error?.message ?? `The sidecar answered ${response.status}.`);
}

/** @returns {Promise<Sidecar>} */
export const getSidecar = async () => (await request("api/sidecar")).json();

/** @returns {Promise<Breaker[]>} */
export const getBreakers = async () => (await request("api/breakers")).json();

/**
 * @param {string[]} names
 * @param {string} last
 * @returns {Promise<History>}
 */
export async function getHistory(names, last) {
  const query = new URLSearchParams([["last", last], ...names.map((name) => ["breaker", name])]);
  return (await request(`api/history?${query}`)).json();
}

/**
 * @param {string} method
 * @param {string} name
 * @param {string} route
 * @param {object} body
 */
export async function change(method, name, route, body) {
  await request(`api/breakers/${encodeURIComponent(name)}/${route}`, { method, body: JSON.stringify(body) });
}

/**
 * The events that came after `seq`. They are polled, because a browser has six connections to a host for all its tabs,
 * and a stream would hold one of them for as long as the tab is open.
 *
 * @param {number} seq
 * @returns {Promise<SidecarEvent[]>}
 */
export async function getEvents(seq) {
  const lines = (await (await request(`api/events?after=${seq}&follow=false`)).text()).split("\n");
  return lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
}
