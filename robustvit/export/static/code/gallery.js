// Test images, clean and attacked. Each model has files of its own, which hold the very pixels that it is shown.

import { $, element } from "./dom.js";

/** `onChoice` is given the names of an example's files, one for each model, and its true class. */
export function showGallery({ gallery: { examples, attacks, caption }, class_names: classNames }, onChoice) {
  const choices = (name, contents) =>
    contents.map((content, value) => element("label", {}, element("input", { type: "radio", name, value }), content));
  $("#variants").append(...choices("variant", ["Clean", ...attacks.map((name) => `${name} attack`)]));
  $("#examples").append(...choices("example", examples.map(({ label }) => element("img", { alt: classNames[label] }))));
  $("#caption").textContent = caption;

  $("#gallery").onchange = () => {
    const [variant, position] = ["#variants", "#examples"].map((group) => {
      const choice = $(`${group} :checked`) ?? $(`${group} input`);
      choice.checked = true;
      return Number(choice.value);
    });
    const { clean, attacked, label } = examples[position];
    onChoice([clean, ...attacked][variant], label);
  };
  for (const part of ["#gallery", "#intro"]) $(part).hidden = false;
  $("#gallery").onchange();
}

export function leaveGallery() {
  for (const choice of document.querySelectorAll("#gallery :checked")) choice.checked = false;
}

/** One that fails keeps its class's name, and choosing it tells why. */
export async function showThumbnails(running) {
  for (const [position, thumbnail] of document.querySelectorAll("#examples img").entries()) {
    const show = (blob) => (thumbnail.src = URL.createObjectURL(blob));
    await running.file(running.listing.gallery.examples[position].clean.at(-1)).then(show, console.warn);
  }
}
