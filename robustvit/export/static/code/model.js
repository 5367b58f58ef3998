// The one module that knows ONNX Runtime Web.

/** Returns a function that starts a model, from its file and its entry in app.json. */
export async function loadRuntime(running) {
  const files = ["ort-wasm-simd-threaded.wasm", "ort.js"].map((name) => `${running.listing.code}/runtime/${name}`);
  // The script too is checked first, though it has to be imported by its address.
  const [binary] = await Promise.all(files.map((name) => running.file(name)));
  const ort = await import("./runtime/ort.js").catch(inPlainWords("ort.js could not be run"));
  // In a worker, so that the page stays responsive. More threads would need headers that static hosts do not send.
  Object.assign(ort.env.wasm, { proxy: true, numThreads: 1, wasmBinary: await binary.arrayBuffer() });
  return (file, model) => startModel(ort, file, model).catch(inPlainWords("this browser cannot run it"));
}

/** Returns a function from RGB planes and their side to probabilities and an attention map. */
async function startModel(ort, file, { name, noise_size: noiseSize }) {
  const session = await ort.InferenceSession.create(await file.arrayBuffer());
  return async (planes, side) => {
    const inputs = { images: new ort.Tensor(planes, [1, 3, side, side]) };
    if (noiseSize) inputs.noise = new ort.Tensor(normalNoise(noiseSize), [1, noiseSize]);
    const { logits, attention } = await session.run(inputs).catch(inPlainWords(`${name} failed on this image.`));
    return { probabilities: softmax([...logits.data]), attention: attention?.data };
  };
}

/** The runtime's own messages run to many lines, so they go to the console. */
const inPlainWords = (message) => (cause) => {
  console.error(cause);
  throw new Error(message);
};

/** Box-Muller, on the generator that an attacker cannot predict. */
export function normalNoise(count) {
  const bits = new Uint32Array(2 * count);
  const mostAtOnce = 16384;
  for (let at = 0; at < bits.length; at += mostAtOnce) crypto.getRandomValues(bits.subarray(at, at + mostAtOnce));
  const uniform = (index) => (bits[index] + 0.5) / 2 ** 32;
  return new Float32Array(count).map(
    (_, at) => Math.sqrt(-2 * Math.log(uniform(at))) * Math.cos(2 * Math.PI * uniform(count + at)),
  );
}

function softmax(logits) {
  const largest = logits.reduce((most, logit) => Math.max(most, logit));
  const weights = logits.map((logit) => Math.exp(logit - largest));
  const total = weights.reduce((sum, weight) => sum + weight);
  return weights.map((weight) => weight / total);
}
