// Which export to run. That is settled before any model answers, and a page never reloads under its visitor.

import { notify, setStatus } from "./notices.js";
import { Export, Unreachable, mismatch } from "./store.js";

const SECONDS_BEFORE_STARTING_OFFLINE = 3;
const SECONDS_BETWEEN_CHECKS = 60;
const EARLIER = "These models are the earlier ones.";
let updateFailed = false;

/** The host's export, or failing that the stored one. Undefined when the page is leaving for newer code. */
export async function currentExport() {
  const stored = await Export.stored().then((found) => (found?.isForThisPage ? found : undefined));
  const asking = Export.published();
  const patience = new Promise((resolve) => stored && setTimeout(resolve, 1000 * SECONDS_BEFORE_STARTING_OFFLINE));
  // If the host is slow or at fault, `checkForNewer` says what there is to say.
  const published = await (stored ? Promise.race([asking.catch(() => {}), patience]) : asking);
  if (!published || published.text === stored?.text) return stored;
  if (!stored && published.isForThisPage) return published;
  try {
    return await update(published);
  } catch (error) {
    if (!stored) throw error;
    updateFailed = true;
    const text = `A newer export could not be loaded: ${error.message}. ${EARLIER}`;
    notify("update", text, { status: "Out of date", button: "Try again" });
    return stored;
  }
}

async function update(published) {
  setStatus("Updating…");
  await published.keep();
  if (published.isForThisPage) return published;
  if (location.href === published.page) throw mismatch("index.html");
  location.replace(published.page);
}

export async function checkForNewer(running) {
  if (updateFailed || document.hidden) return;
  try {
    const newer = (await Export.published()).text !== running.text;
    notify("update", newer && `There is a newer export. ${EARLIER}`, { status: "Out of date", button: "Update" });
  } catch (error) {
    if (error instanceof Unreachable) return;
    notify("update", `Could not check for a newer export: ${error.message}`, { button: "Try again" });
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
  // After a failed update, tidying up would drop what has arrived of the newer export.
  const keeping = updateFailed ? Promise.resolve(true) : running.keep();
  if (!worker) return keeping.catch(console.warn).then(() => false);
  return (await keeping) && Boolean(await navigator.serviceWorker.ready);
}
