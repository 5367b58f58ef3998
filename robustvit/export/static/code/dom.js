// Shorthands for building the page.

export const $ = (selector) => document.querySelector(selector);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** Strings among `children` become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
