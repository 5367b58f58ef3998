// The one module that knows ONNX Runtime Web.

/** Download a model. Returns a function from RGB planes and their side to probabilities and an attention map. */
export async function loadModel({ file, noise_size: noiseSize }) {
  const ort = await import("./runtime/ort.js");
  // In a worker, so that the page stays responsive. More threads would need headers that static hosts do not send.
  ort.env.wasm.proxy = true;
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(await (await download(file)).arrayBuffer());

  return async (planes, side) => {
    const inputs = { images: new ort.Tensor(planes, [1, 3, side, side]) };
    if (noiseSize) inputs.noise = new ort.Tensor(normalNoise(noiseSize), [1, noiseSize]);
    const { logits, attention } = await session.run(inputs);
    return { probabilities: softmax([...logits.data]), attention: attention?.data };
  };
}

export async function download(file) {
  const response = await fetch(file);
  if (!response.ok) throw new Error(`${file} gave status ${response.status}`);
  return response;
}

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
