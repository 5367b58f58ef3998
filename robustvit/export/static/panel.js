// One model's card: what it sees, what it answers, and how long that took.

import { loadModel } from "./model.js";
import { frame, glow, planes } from "./pixels.js";

/** Strings among `children` become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export class Panel {
  constructor(model, classNames) {
    Object.assign(this, { model, classNames });
    this.card = document.querySelector("#panel").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = model.name;
    this.part(".about").textContent = model.about;
  }

  part(selector) {
    return this.card.querySelector(selector);
  }

  async load() {
    this.run = await loadModel(this.model);
  }

  /** `label` is the true class of an example, and undefined for a visitor's own photo. */
  async classify({ image, decodeTime, label }) {
    const start = performance.now();
    this.seen = frame(image, this.model.framing);
    const input = planes(this.seen);
    const framed = performance.now();
    const { probabilities, attention } = await this.run(input, this.seen.width);
    const answered = performance.now();

    const top = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]).slice(0, 3);
    this.part("ol").replaceChildren(...top.map((index) => guess(this.classNames[index], probabilities[index])));
    const verdict = label === undefined ? "" : top[0] === label ? "Right" : "Wrong";
    this.card.dataset.verdict = verdict.toLowerCase();
    this.part(".verdict").textContent = verdict && `${verdict}: it is ${this.classNames[label]}`;
    paint(this.part(".photo"), this.seen);
    if (attention) paint(this.part(".heat"), glow(attention));
    this.showTimes({
      Decode: decodeTime,
      Resize: framed - start,
      Model: answered - framed,
      Draw: performance.now() - answered,
    });
  }

  async measure(runs) {
    const times = [];
    while (times.length < runs) {
      const input = planes(this.seen);
      const start = performance.now();
      await this.run(input, this.seen.width);
      times.push(performance.now() - start);
    }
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
  return element("li", {}, element("span", { className: "name", title: name }, name), share, bar);
}

function paint(canvas, image) {
  Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").putImageData(image, 0, 0);
}
