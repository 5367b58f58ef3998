// The service worker. It only reads: code/store.js decides what is stored.
// Its name and its being a classic script must stay, as phones update the worker that they already have.
const HOME = registration.scope;

/** The page of the export that was stored whole. Apps with a worker that did the storing keep theirs under HOME. */
async function page(request) {
  const read = (address) => caches.match(address, { cacheName: `${HOME} files` });
  const listing = await (await read("app.json"))?.json();
  const stored = listing && (await read(`./?${listing.code}`));
  const fresh = () => fetch(request.url, { cache: "no-store", redirect: "manual" });
  return stored ?? fresh().catch(() => caches.match(HOME, { ignoreVary: true }));
}

async function file(request) {
  return (await caches.match(request, { ignoreVary: true })) ?? fetch(request);
}

addEventListener("install", () => skipWaiting());
addEventListener("activate", (event) => event.waitUntil(clients.claim()));
addEventListener("fetch", (event) => {
  const { request } = event;
  if ([HOME, `${HOME}index.html`].includes(request.url.split(/[?#]/)[0]) && request.mode === "navigate") {
    event.respondWith(page(request));
  } else if (request.cache !== "no-store") {
    event.respondWith(file(request));
  }
});
