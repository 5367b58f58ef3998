// An export's files: downloaded, checked against the hashes in app.json, and stored for offline use.

const HOME = new URL("..", import.meta.url).href;
// Several apps can share a host, so each touches only the caches named after its own address.
const CACHE = `${HOME} files`;
const LISTING = "app.json";
const PAGE = "index.html";
const SILENT_SECONDS = 15;
const PARALLEL_DOWNLOADS = 4;

/** The host was not reached, which is no fault of an app that is stored. */
export class Unreachable extends Error {}

/** Undefined without https, and where the visitor forbids storage. The app then works online. */
const storage = async () => globalThis.caches?.open(CACHE).catch(console.warn);

async function read(cache, address) {
  const response = await cache?.match(address);
  // A private window of WebKit can lose a file and keep its place, which then takes no other until it is deleted.
  if (!response) await cache?.delete(address);
  return response;
}

export class Export {
  /** The one that the host has now. */
  static async published() {
    const text = await (await transfer(LISTING, LISTING)).text();
    try {
      return new Export(text);
    } catch {
      throw mismatch(LISTING);
    }
  }

  /** The one that was last stored whole, if any. */
  static async stored() {
    const response = await read(await storage(), LISTING);
    return response && new Export(await response.text());
  }

  constructor(text) {
    this.text = text;
    this.listing = JSON.parse(text);
    this.names = [PAGE, ...Object.keys(this.listing.files)];
    // The bytes of each file that are on this device so far.
    this.arrived = new Map();
    this.isForThisPage = import.meta.url.startsWith(`${HOME}${this.listing.code}/`);
  }

  /** An address changes with its content, so that no cache on the way can answer for another export. */
  address(name) {
    const { code, files } = this.listing;
    const path = name === PAGE ? `?${code}` : name.startsWith(code) ? name : `${name}?${files[name].slice(0, 16)}`;
    return new URL(path, HOME).href;
  }

  /** A file as a Blob. Nothing is returned or stored but what was exported. */
  async file(name) {
    const [cache, address] = [await storage(), this.address(name)];
    const stored = await read(cache, address);
    if (stored) return stored.blob();
    this.count(name, 0);
    const blob = await transfer(name, address, (bytes) => this.count(name, bytes));
    if (!(await this.isGenuine(name, blob))) throw mismatch(name);
    await cache?.put(address, new Response(blob)).catch(console.warn);
    return blob;
  }

  /** Tells `onProgress` the bytes that have arrived, and the total, which is 0 if app.json has no sizes. */
  count(name, bytes) {
    this.arrived.set(name, bytes);
    this.onProgress?.(sum(this.arrived.values()), sum(Object.values(this.listing.sizes ?? {})));
  }

  async isGenuine(name, blob) {
    // Some hosts rewrite HTML. The page ends by naming its script, which shows both its version and that it is whole.
    if (name === PAGE) return (await blob.text()).includes(`${this.listing.code}/app.js`);
    // Unlike crypto.subtle, this also works without https.
    const address = URL.createObjectURL(blob);
    const checked = await fetch(address, { integrity: `sha256-${this.listing.files[name]}` }).catch(() => false);
    URL.revokeObjectURL(address);
    return Boolean(checked);
  }

  /** Get every file, and only then replace the stored export. Returns whether there was room for it. */
  async keep() {
    const cache = await storage();
    const held = async () => new Set((await cache?.keys())?.map(({ url }) => url));
    const lacking = (addresses) => this.names.filter((name) => !addresses.has(this.address(name)));
    const waiting = lacking(await held());
    for (const name of this.names) this.arrived.set(name, this.listing.sizes?.[name] ?? 0);
    for (const name of waiting) this.arrived.delete(name);
    const download = async () => {
      while (waiting.length) await this.file(waiting.shift());
    };
    await Promise.all(Array.from({ length: PARALLEL_DOWNLOADS }, download));
    if (!cache) return false;

    const addresses = await held();
    const enter = () => cache.put(LISTING, new Response(this.text)).then(() => true, console.warn);
    const kept = !lacking(addresses).length && (await enter());
    // An earlier export goes even if this one did not fit: offline, it would pass for the current one.
    const wanted = new Set(kept ? [HOME + LISTING, ...this.names.map((name) => this.address(name))] : []);
    const others = (await caches.keys()).filter((name) => name.startsWith(`${HOME} `) && name !== CACHE);
    await Promise.all([...addresses].filter((address) => !wanted.has(address)).map((address) => cache.delete(address)));
    await Promise.all(others.map((name) => caches.delete(name)));
    return Boolean(kept);
  }
}

const sum = (numbers) => [...numbers].reduce((total, number) => total + number, 0);

export const mismatch = (name) => new Error(`${name} is incomplete, or belongs to another export`);

/** Past the browser's cache, which goes by dates. A slow download may take any time, and a silent one may not. */
async function transfer(name, address, onBytes) {
  const silence = new AbortController();
  const parts = [];
  let response, timer;
  let bytes = 0;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), 1000 * SILENT_SECONDS);
  };
  try {
    heard();
    response = await fetch(address, { cache: "no-store", signal: silence.signal });
    const reader = response.body.getReader();
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      heard();
      parts.push(part.value);
      bytes += part.value.length;
      onBytes?.(bytes);
    }
  } catch {
    throw new Unreachable(`${name} ${silence.signal.aborted ? "stopped arriving" : "could not be downloaded"}`);
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw new Error(`${name} gave status ${response.status}`);
  return new Blob(parts, { type: response.headers.get("Content-Type") ?? "" });
}
