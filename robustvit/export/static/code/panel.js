// One model's card: what it sees, what it answers, and how long that took.

import { requireAllBitsInUse } from "./decode.js";
import { $, element, percent, wrappable } from "./dom.js";
import { frame, glow, planes } from "./pixels.js";

export class Panel {
  /** Adds the card to the page. It can answer once it has been given `run`, which is its model. */
  constructor(model, classNames) {
    Object.assign(this, { model, classNames });
    [this.card, this.timing] = $("#panel").content.cloneNode(true).children;
    this.part("h2").append(...wrappable(model.name));
    this.part(".training").textContent = model.training;
    this.part(".about").textContent = `${model.name}: ${model.about}`;
    $("#panels").append(this.card);
    $("#timings").append(this.timing);
  }

  part(selector) {
    return this.card.querySelector(selector) ?? this.timing.querySelector(selector);
  }

  endLoading() {
    this.part("ol").dataset.hint = this.run ? "Take or choose a photo. It stays on this device." : "Not loaded";
  }

  clear() {
    this.seen = undefined;
    this.card.dataset.verdict = "";
    for (const selector of ["ol", ".verdict", "dl"]) this.part(selector).replaceChildren();
    for (const selector of [".photo", ".heat"]) paint(this.part(selector), new ImageData(1, 1));
  }

  /** `label` is the true class of an example, and undefined for a visitor's own photo. */
  async classify({ image, format, mayBeDeep, decodeTime, label }, isCurrent) {
    const start = performance.now();
    const { preprocess } = this.model;
    if (mayBeDeep) requireAllBitsInUse(image, preprocess);
    // An attack is saved at the size at which it was made, and never as a JPEG. Resampling would blunt it.
    const isFramed = image.height === preprocess.size[0] && image.width === preprocess.size[1] && format !== "jpeg";
    const seen = isFramed ? image : frame(image, preprocess);
    const input = planes(seen);
    const framed = performance.now();
    const { probabilities, attention } = await this.run(input, seen.width);
    const answered = performance.now();
    if (!isCurrent()) return;

    this.seen = seen;
    const top = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]).slice(0, 3);
    this.part("ol").replaceChildren(...top.map((index) => guess(this.classNames[index], probabilities[index])));
    if (label !== undefined) {
      const verdict = top[0] === label ? "Right" : "Wrong";
      this.card.dataset.verdict = verdict.toLowerCase();
      this.part(".verdict").replaceChildren(`${verdict}: it is `, ...wrappable(this.classNames[label]));
    }
    paint(this.part(".photo"), seen);
    if (attention) paint(this.part(".heat"), glow(attention));
    this.showTimes({
      Decode: decodeTime,
      Resize: framed - start,
      Model: answered - framed,
      Draw: performance.now() - answered,
    });
  }

  async measure(runs) {
    const [seen, times] = [this.seen, []];
    while (seen && times.length < runs) {
      const input = planes(seen);
      const start = performance.now();
      await this.run(input, seen.width);
      times.push(performance.now() - start);
    }
    if (!seen || seen !== this.seen) return;
    this.showTimes({ [`Model, median of ${runs}`]: times.sort((a, b) => a - b)[runs >> 1] });
  }

  showTimes(times) {
    const row = ([stage, time]) => [element("dt", {}, stage), element("dd", {}, `${time.toFixed(1)} ms`)];
    this.part("dl").replaceChildren(...Object.entries(times).flatMap(row));
  }
}

function guess(name, probability) {
  const bar = element("span", { className: "bar" });
  bar.style.setProperty("--share", percent(probability));
  const share = element("span", { className: "share" }, percent(probability));
  return element("li", {}, element("span", { className: "name" }, ...wrappable(name)), share, bar);
}

function paint(canvas, image) {
  Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").putImageData(image, 0, 0);
}
