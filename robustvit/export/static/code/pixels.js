// From a photo to the pixels that a model takes, as robustvit/imaging/preprocess.py does it.

// Pillow's filters: how many pixels each reaches, and the weight of one at a distance x within that.
const FILTERS = {
  bilinear: { support: 1, weight: (x) => 1 - x },
  bicubic: { support: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2) },
};

/** The square that the model sees. A canvas would resample it differently in each browser, so it is done here. */
export function frame(image, preprocess) {
  const { side, interpolation, floor_margin: floorMargin } = preprocess;
  const lengths = [image.width, image.height];
  const [columns, rows] = resizedLengths(preprocess, ...lengths).map((resized, axis) => {
    const margin = floorMargin ? Math.floor((resized - side) / 2) : roundToEven((resized - side) / 2);
    return taps(FILTERS[interpolation], lengths[axis], resized, margin, side);
  });
  return resampleAndTurn(resampleAndTurn(image, columns), rows);
}

/** The shares of an image's width and height that `frame` keeps. */
export function keptShares(preprocess, width, height) {
  return resizedLengths(preprocess, width, height).map((resized) => preprocess.side / resized);
}

/** The width and height to which an image is resized, before its centre is cut out. */
function resizedLengths({ side, crop_mode: mode, crop_fraction: fraction }, width, height) {
  const short = roundToEven(side / fraction);
  if (mode === "squash") return [short, short];
  return [width, height].map((length) => Math.floor((short * length) / Math.min(width, height)));
}

/** As Python rounds. */
const roundToEven = (number) => (number % 1 === 0.5 ? 2 * Math.round(number / 2) : Math.round(number));

/** For `count` pixels of a resized line, after `margin` others: the first old pixel that each reads, and weights. */
function taps({ support, weight }, length, resized, margin, count) {
  const step = length / resized;
  const scale = Math.max(step, 1);
  return Array.from({ length: count }, (_, index) => {
    const centre = (margin + index + 0.5) * step;
    const first = Math.max(0, Math.round(centre - support * scale));
    const end = Math.min(length, Math.round(centre + support * scale));
    const weights = Array.from({ length: end - first }, (_, at) => weight(Math.abs(first + at + 0.5 - centre) / scale));
    const total = weights.reduce((sum, each) => sum + each);
    return { first, weights: weights.map((each) => each / total) };
  });
}

/** Resample each row, and transpose: twice over, that resamples both ways. */
function resampleAndTurn({ data, width, height }, columns) {
  const turned = new ImageData(height, columns.length);
  const target = turned.data.fill(255);
  columns.forEach(({ first, weights }, column) => {
    for (let row = 0; row < height; row++) {
      for (let channel = 0; channel < 3; channel++) {
        let sum = 0;
        for (let at = 0; at < weights.length; at++) sum += weights[at] * data[4 * (row * width + first + at) + channel];
        target[4 * (column * height + row) + channel] = Math.round(sum);
      }
    }
  });
  return turned;
}

/** RGB planes in [0, 1]. */
export function planes({ data, width, height }) {
  const area = width * height;
  return new Float32Array(3 * area).map((_, index) => data[4 * (index % area) + Math.floor(index / area)] / 255);
}

/** A square attention map as a glow, from blue where it is weakest to orange where it is strongest. */
export function glow(map) {
  const lowest = map.reduce((least, value) => Math.min(least, value));
  const image = new ImageData(Math.sqrt(map.length), Math.sqrt(map.length));
  map.forEach((value, index) => {
    const heat = (value - lowest) / (1 - lowest || 1);
    image.data.set([10 + 245 * heat, 20 + 130 * heat, 90 - 60 * heat, 115], 4 * index);
  });
  return image;
}
