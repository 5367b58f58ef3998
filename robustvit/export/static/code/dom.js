// Shorthands for building the page.

export const $ = (selector) => document.querySelector(selector);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** A name as text that can wrap after each `_`, `.` and `/`. Cut short, two names could read the same. */
export const wrappable = (name) => name.match(/[^_./]*[_./]*/g).flatMap((part) => [part, element("wbr")]);

/** Strings among `children` become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
