// From a file or a camera's frame to pixels, as robustvit/imaging/decoding.py does it.

// Larger photos are shrunk by the browser first: phones refuse a canvas of 48 megapixels.
const LONGEST_SIDE = 1280;
// For EXIF's orientations 1 to 8, where the stored x and y axes point in the upright image.
const AXES = [
  [1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1],
  [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0],
];
const ORIENTATION_TAG = 0x112;
// The first bytes of each format.
const SIGNATURES = {
  jpeg: /^\xff\xd8/,
  png: /^.PNG/s,
  webp: /^RIFF.{4}WEBP/s,
  tiff: /^(II\*\0|MM\0\*)/,
  heic: /^.{4}ftyp(he|m[is]f1)/s,
};
const PNG_DEPTH_BYTE = 24;

/** An image file or a video's frame as upright and opaque ImageData, with what its header says. */
export async function decode(source, name) {
  const header = source instanceof Blob ? new Uint8Array(await source.slice(0, 32).arrayBuffer()) : [];
  const format = Object.keys(SIGNATURES).find((each) => SIGNATURES[each].test(String.fromCharCode(...header)));
  const image = await draw(source, format).catch(() => {
    const heic = "is a HEIC photo, which this browser cannot read. Use the camera, or a JPEG.";
    throw new Error(`${name} ${format === "heic" ? heic : "is not an image that this browser can read."}`);
  });
  return { image, format, mayBeDeep: format === "tiff" || (format === "png" && header[PNG_DEPTH_BYTE] === 16) };
}

/** A browser keeps the top 8 bits of 16, so an image that uses only 12 would reach the model nearly black. */
export function requireAllBitsInUse(image, { bit_depth: depth, black_level: black }) {
  const isNearlyBlack = () => image.data.every((value, at) => at % 4 === 3 || value < 64);
  if (depth === null ? isNearlyBlack() : depth !== 16 || black !== 0) {
    throw new Error("A browser cannot scale this 16-bit image as the model needs. Save it with 8 bits.");
  }
}

async function draw(source, format) {
  const { plain = source, orientation } = ["png", "webp"].includes(format) ? await withoutExif(source, format) : {};
  const bitmap = await createImageBitmap(plain, { colorSpaceConversion: "none" });
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [columns, rows] = [bitmap.width, bitmap.height].map((length) => Math.ceil(length * scale));
  const axes = AXES[orientation - 1] ?? AXES[0];
  const [width, height] = axes[0] ? [columns, rows] : [rows, columns];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.setTransform(...axes, width / 2, height / 2);
  context.drawImage(bitmap, -columns / 2, -rows / 2, columns, rows);
  bitmap.close();
  return opaque(context.getImageData(0, 0, width, height));
}

/** What is transparent is laid on white. White ink would vanish there, so it is laid on black. */
function opaque(image) {
  const { data } = image;
  const ground = data.every((value, at) => at % 4 === 3 || value === 255 || data[at | 3] === 0) ? 0 : 255;
  for (let at = 0; at < data.length; at += 4) {
    const alpha = data[at + 3] / 255;
    for (let channel = at; channel < at + 3; channel++) data[channel] = alpha * data[channel] + (1 - alpha) * ground;
    data[at + 3] = 255;
  }
  return image;
}

/** Browsers all turn a JPEG upright, but differ on WebP and PNG. So their EXIF chunk is cut out and read here. */
async function withoutExif(file, format) {
  const webp = format === "webp";
  const bytes = new DataView(await file.arrayBuffer());
  const text = (at) => String.fromCharCode(...new Uint8Array(bytes.buffer, at, 4));
  for (let at = webp ? 12 : 8, end; at + 12 <= file.size; at = end) {
    const length = bytes.getUint32(webp ? at + 4 : at, webp);
    end = at + 8 + length + (webp ? length % 2 : 4);
    if (text(webp ? at : at + 4).toUpperCase() !== "EXIF") continue;
    if (webp) bytes.setUint32(4, bytes.getUint32(4, true) - (end - at), true);
    return {
      plain: new Blob([bytes.buffer.slice(0, at), bytes.buffer.slice(end)]),
      orientation: readOrientation(new DataView(bytes.buffer.slice(at + (text(at + 8) === "Exif" ? 14 : 8), end))),
    };
  }
  return {};
}

/** From the first directory of a TIFF structure. Damaged EXIF leaves an image as it is stored. */
function readOrientation(tiff) {
  try {
    const littleEndian = tiff.getUint16(0) === 0x4949;
    const short = (at) => tiff.getUint16(at, littleEndian);
    const directory = tiff.getUint32(4, littleEndian);
    for (let entry = directory + 2; entry < directory + 2 + 12 * short(directory); entry += 12) {
      if (short(entry) === ORIENTATION_TAG) return short(entry + 8);
    }
  } catch (error) {
    console.warn(error);
  }
}
