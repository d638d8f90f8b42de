// The admin API: its types, its token and its stream of events. Paths are relative, so any prefix works.

/**
 * @typedef {"closed" | "open" | "half_open"} State
 * @typedef {{seconds: number, success: number, failed: number, refused: number, mean_ms: number | null,
 *   p99_within_ms: number | null}} Traffic
 * @typedef {Traffic & {steps_ago: number, state: State, timeout_ms: number | null}} Step
 * @typedef {{now: string, uptime_seconds: number, steps: number, step_seconds: number,
 *   breakers: Record<string, Step[]>}} History
 * @typedef {{node: string, opening: "node" | "fleet" | null, opened_by: string | null, forced_by: string | null,
 *   active_nodes: number}} Fleet
 *
 * @typedef {object} Breaker
 * @property {string} name
 * @property {string[]} upstreams
 * @property {State} state
 * @property {"enforce" | "observe"} mode
 * @property {{state: State, reason: string, until: string | null} | null} forced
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
 *   | Common & {type: "force", to: State, forced: boolean}
 *   | Common & {type: "reload", applied: boolean}} SidecarEvent
 */

/** Sidecars under two prefixes of one site share its storage, and must not be sent each other's tokens. */
const TOKEN_KEY = `ampfuse-token ${location.pathname}`;
const TIMEOUT_MS = 5000;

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
export async function order(method, name, route, body) {
  await request(`api/breakers/${encodeURIComponent(name)}/${route}`, { method, body: JSON.stringify(body) });
}

/**
 * Every event that the sidecar still has, and then each new one. `EventSource` cannot send a token.
 *
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<SidecarEvent[]>}
 */
export async function* streamEvents(signal) {
  const { body } = await request("api/events?after=0", { signal });
  if (body === null) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
  }
}
