// Which export to run. That is settled before any model answers, and a page reloads only when its visitor asks.

import { notify, setStatus, withProgress } from "./notices.js";
import { Export, Unreachable, mismatch } from "./store.js";

const SECONDS_BEFORE_STARTING_OFFLINE = 3;
const SECONDS_BETWEEN_CHECKS = 60;
const SECONDS_FOR_A_REDIRECT = 60;
const EARLIER = "These models are the earlier ones.";
const openedAt = Date.now();
const query = new URLSearchParams(location.search);
let updateStarted = false;

// An update leads to an address of its own, which is no good as a bookmark.
if (location.search.startsWith("?code-")) history.replaceState(null, "", location.pathname);

/** The host's export, or failing that the stored one. Undefined when the page is leaving for other code. */
export async function currentExport() {
  const stored = await Export.stored().then((found) => (found?.isForThisPage ? found : undefined));
  const asking = Export.published();
  const patience = new Promise((resolve) => stored && setTimeout(resolve, 1000 * SECONDS_BEFORE_STARTING_OFFLINE));
  // If the host is slow or at fault, `checkForNewer` says what there is to say.
  const published = await (stored ? Promise.race([asking.catch(() => {}), patience]) : asking);
  if (!published || published.text === stored?.text) return stored;
  if (!stored && published.isForThisPage) return published;
  try {
    setStatus("Updating…");
    await download(published);
  } catch (error) {
    if (!stored) throw error;
    updateStarted = true;
    offerToRetry(error);
    return stored;
  }
  if (published.isForThisPage) return published;
  if (wasJustSentTo(published)) throw mismatch("index.html");
  goTo(published);
}

const download = (published) => withProgress("Downloading the update", published, () => published.keep());

/** The time makes an address that no cache has seen, and tells this visit from a later one from the history. */
function goTo(published) {
  location.replace(`./?${published.listing.code}=${Date.now()}`);
}

/** If so, the host answers with another export's page, and going there again would never end. */
function wasJustSentTo(published) {
  const sentAt = Number(query.get(published.listing.code));
  return openedAt - sentAt < 1000 * SECONDS_FOR_A_REDIRECT;
}

/** On the visitor's request, so it waits for a slow host. The earlier models answer until all has arrived. */
async function update() {
  updateStarted = true;
  notify("update", `Updating. ${EARLIER}`, { status: "Updating…" });
  try {
    const published = await Export.published();
    await download(published);
    goTo(published);
  } catch (error) {
    offerToRetry(error);
  }
}

function offerToRetry(error) {
  const text = `A newer export could not be loaded: ${error.message}. ${EARLIER}`;
  notify("update", text, { status: "Out of date", button: "Try again", action: update });
}

export async function checkForNewer(running) {
  if (updateStarted || document.hidden) return;
  // The visitor may start an update while the host is still being asked.
  const tell = (text, options) => {
    if (!updateStarted) notify("update", text, options);
  };
  try {
    if ((await Export.published()).text === running.text) tell();
    else tell(`There is a newer export. ${EARLIER}`, { status: "Out of date", button: "Update", action: update });
  } catch (error) {
    if (error instanceof Unreachable) return;
    tell(`Could not check for a newer export: ${error.message}`, { button: "Try again" });
  }
}

/** A tab or an installed app can stay open for weeks. */
export function watchForNewer(running) {
  const check = () => checkForNewer(running);
  document.addEventListener("visibilitychange", check);
  setInterval(check, 1000 * SECONDS_BETWEEN_CHECKS);
  check();
}

/** Returns whether the app will now open with no network. */
export async function keepOffline(running) {
  // Without https there is neither storage nor a worker, and a visitor can forbid either.
  const worker = await navigator.serviceWorker?.register("offline.js").catch(console.warn);
  if (!globalThis.caches) return false;
  // Once an update has started, tidying up would drop what has arrived of the newer export.
  const keeping = updateStarted ? Promise.resolve(true) : running.keep();
  if (!worker) return keeping.catch(console.warn).then(() => false);
  return (await keeping) && Boolean(await navigator.serviceWorker.ready);
}
