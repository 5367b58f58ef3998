// What the app says about itself. Each topic has one notice at most, which stays until that topic withdraws it.

import { $ } from "./dom.js";

const notices = new Map();
let usualStatus = $("#status").textContent;

/** No `text` withdraws the notice. Meanwhile `status` replaces the usual one, and `button` does `action`. */
export function notify(topic, text, { status, button, action = () => location.reload() } = {}) {
  if (text) notices.set(topic, { text, status, button, action });
  else notices.delete(topic);
  show();
}

export function setStatus(status) {
  usualStatus = status;
  show();
}

/** While `work` runs, show how much of an Export has been downloaded. Nothing shows if its files are all stored. */
export async function withProgress(title, exported, work) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  exported.onProgress = (arrived, total) => {
    write("#download span", `${title}: ${megabytes(arrived)}${total ? ` of ${megabytes(total)}` : ""} MB`);
    if (total) $("progress").value = arrived / total;
    else $("progress").removeAttribute("value");
    $("#download").hidden = false;
  };
  try {
    return await work();
  } finally {
    exported.onProgress = undefined;
    $("#download").hidden = true;
  }
}

function show() {
  const all = (field) => [...new Set([...notices.values()].map((notice) => notice[field]).filter(Boolean))];
  write("#message", all("text").join("\n"));
  write("#status", all("status")[0] ?? usualStatus);
  write("#retry", all("button")[0] ?? "");
  $("#fault").hidden = !notices.size;
}

/** A screen reader would read unchanged text out again. */
function write(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

$("#retry").onclick = () => [...notices.values()].find(({ button }) => button).action();
