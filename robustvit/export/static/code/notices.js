// What the app says about itself. Each topic has one notice at most, which stays until that topic withdraws it.

import { $ } from "./dom.js";

const notices = new Map();
let usualStatus = $("#status").textContent;

/** No `text` withdraws the notice. Meanwhile `status` replaces the usual one, and `button` reloads the page. */
export function notify(topic, text, { status, button } = {}) {
  if (text) notices.set(topic, { text, status, button });
  else notices.delete(topic);
  show();
}

export function setStatus(status) {
  usualStatus = status;
  show();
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

$("#retry").onclick = () => location.reload();
