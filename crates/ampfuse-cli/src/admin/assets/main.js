// Keeps the page up to date, asks for the token, and says when the sidecar cannot be reached.

import { Unauthorized, getBreakers, getEvents, getHistory, getSidecar, hasToken, setToken } from "./api.js";
import { onChange } from "./dialogs.js";
import { find, findAs, setText } from "./dom.js";
import { lastSeen, showEvents, startEvents } from "./events.js";
import { capital, clock } from "./format.js";
import { follow, onSelection, select, showBreakers } from "./list.js";
import { showNotices } from "./notices.js";
import { showOverview } from "./overview.js";

const THEME_KEY = "ampfuse-theme";
const THEMES = ["auto", "light", "dark"];
/** However fast someone types, polls are at least this far apart. */
const GAP_MS = 200;

const [dashboard, signIn, lost] = [find(document, "#dashboard"), find(document, "#sign-in"), find(document, "#lost")];
const tokenField = findAs(signIn, "input", HTMLInputElement);
/** @type {string | null} */
let range = null;
/**
 * When the process that last answered began.
 *
 * @type {string | null}
 */
let started = null;
/** @type {number | null} */
let heardAt = null;
/** Ends the wait for the next poll. */
let wake = () => {};

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * The page opens on the longer range, unless the shorter one holds all that there is.
 *
 * @param {number} uptimeMs
 */
function firstRange(uptimeMs) {
  const first = uptimeMs <= 120_000 ? "2m" : "15m";
  findAs(document, `#range [value='${first}']`, HTMLInputElement).checked = true;
  return first;
}

/** Returns how long to wait before the next poll. */
async function poll() {
  const sidecar = await getSidecar();
  if (sidecar.started !== started) startEvents((started = sidecar.started));
  range ??= firstRange(Date.parse(sidecar.now) - Date.parse(sidecar.started));
  const [events, all] = [await getEvents(lastSeen()), await getBreakers()];
  const selection = select(all);
  const history = await getHistory(selection.groups.map(({ breaker }) => breaker.name), range);
  [heardAt, dashboard.hidden, signIn.hidden, lost.hidden] = [Date.now(), false, true, true];
  showLink(sidecar.draining ? "warn" : "good", sidecar.draining ? "Draining" : "Live");
  showNotices(sidecar, all);
  showOverview(all);
  showBreakers(selection, history, all.length > 0);
  showEvents(events);
  return document.hidden ? 10_000 : 1000 + 2 * all.length;
}

/**
 * @param {string} tone
 * @param {string} text
 */
function showLink(tone, text) {
  const link = find(document, "#link");
  link.dataset.tone = tone;
  setText(link, text);
}

/** @param {string} problem */
async function askForToken(problem) {
  [dashboard.hidden, signIn.hidden, lost.hidden] = [true, false, true];
  showLink("warn", "Locked");
  setText(find(signIn, ".problem"), problem);
  tokenField.select();
  await new Promise((resolve) => signIn.addEventListener("submit", resolve, { once: true }));
  setToken(tokenField.value.trim());
}

/** @param {unknown} error */
async function recover(error) {
  if (error instanceof Unauthorized) {
    await askForToken(hasToken() ? error.message : "");
    return 0;
  }
  // The API's errors have a useful message. The browser's, such as "Failed to fetch", do not.
  const detail = error instanceof Error && error.name === "Error" ? ` ${error.message}` : "";
  lost.hidden = false;
  const age = heardAt === null ? "" : ` This is how things stood at ${clock(heardAt)}.`;
  setText(lost, `The connection to the sidecar is lost.${detail}${age} Trying again.`);
  showLink("bad", "Offline");
  document.title = "(offline) ampfuse";
  return 2000;
}

/** @param {string} theme */
function useTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME_KEY, theme);
  setText(find(document, "#theme"), `Theme: ${capital(theme)}`);
}

useTheme(localStorage.getItem(THEME_KEY) ?? "auto");
find(document, "#theme").addEventListener("click", () => {
  useTheme(THEMES[THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1] ?? "auto");
});
for (const radio of find(document, "#range").querySelectorAll("input")) {
  radio.addEventListener("change", () => {
    range = radio.value;
    wake();
  });
}
signIn.addEventListener("submit", (event) => event.preventDefault());
onSelection(() => wake());
onChange((name) => {
  follow(name);
  wake();
});
addEventListener("resize", () => wake());
document.addEventListener("visibilitychange", () => wake());

if (document.documentElement.dataset.token === "required" && !hasToken()) await askForToken("");
for (;;) {
  const woken = new Promise((resolve) => (wake = () => resolve(null)));
  const wait = await poll().catch(recover);
  if (wait > 0) await Promise.all([sleep(GAP_MS), Promise.race([sleep(wait), woken])]);
}
