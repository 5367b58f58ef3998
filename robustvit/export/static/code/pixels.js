// From a photo to the pixels that a model takes, as robustvit/export/framing.py does it.

/** The square that the model sees. A canvas would resample it differently in each browser, so it is done here. */
export function frame(image, { side, photos, resolution, whole }) {
  const { width, height } = image;
  if (width === resolution && height === resolution) return image;
  const shorter = Math.min(width, height);
  const [columns, rows] = [width, height].map((length) => {
    if (whole) return taps(length, length / side, 0, side);
    if (!photos) return taps(length, shorter / side, (side * (length / shorter - 1)) / 2, side);
    const resized = Math.floor((Math.round((side * 256) / 224) * length) / shorter);
    return taps(length, length / resized, halfToEven(resized - side), side);
  });
  return shrinkAndTurn(shrinkAndTurn(image, columns), rows);
}

const halfToEven = (number) => (number >> 1) + (number & (number >> 1) & 1);

/** Pillow's bilinear filter: for each of `count` new pixels, the first old one that it reads, and the weights. */
function taps(length, step, skipped, count) {
  const reach = Math.max(step, 1);
  return Array.from({ length: count }, (_, index) => {
    const centre = (skipped + index + 0.5) * step;
    const [first, end] = [Math.max(0, Math.round(centre - reach)), Math.min(length, Math.round(centre + reach))];
    const weights = Array.from({ length: end - first }, (_, at) => 1 - Math.abs(first + at + 0.5 - centre) / reach);
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, weights: weights.map((weight) => weight / total) };
  });
}

/** Resample each row, and transpose: twice over, that resamples both ways. */
function shrinkAndTurn({ data, width, height }, columns) {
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
