// Joins the camera, the file picker and the gallery to the models that app.json lists.

import { download } from "./model.js";
import { Panel, element, percent } from "./panel.js";
import { decode } from "./pixels.js";

const $ = (selector) => document.querySelector(selector);
const panels = [];
let queue = Promise.resolve();
let loadingFault = "";

/** Show a message. Without one, only a failed download is still shown. */
function tell(message = loadingFault) {
  $("#message").textContent = message;
  $("#fault").hidden = !message;
  $("#retry").hidden = !loadingFault;
}

/** Jobs run one at a time, so that answers cannot overtake each other and times are true. */
function enqueue(job) {
  queue = queue.then(async () => {
    $("main").ariaBusy = "true";
    await job().catch((error) => tell(error.message ?? String(error)));
    $("main").ariaBusy = "false";
  });
}

async function open(source, name, label) {
  const start = performance.now();
  const image = await decode(source).catch(() => {
    throw new Error(`${name} is not an image that this browser can read.`);
  });
  return { image, label, decodeTime: performance.now() - start };
}

async function classify(inputs) {
  tell();
  for (const [index, panel] of panels.entries()) {
    if (!panel.run) continue;
    await panel.classify(inputs[index]);
    $("#measure").disabled = false;
  }
}

/** Decoding starts at once, as a camera's frame will be gone later. */
function classifyOwn(source, name) {
  const opened = open(source, name);
  for (const choice of document.querySelectorAll("#gallery :checked")) choice.checked = false;
  enqueue(async () => classify(Array(panels.length).fill(await opened)));
}

function showGallery({ examples, attacks, caption }, classNames) {
  const choices = (name, contents) =>
    contents.map((content, value) => element("label", {}, element("input", { type: "radio", name, value }), content));
  const cells = (tag, texts) => texts.map((text) => element(tag, {}, text));
  $("#variants").append(...choices("variant", ["Clean", ...attacks.map(({ name }) => name)]));
  const thumbnails = examples.map(({ clean, label }) => element("img", { src: clean, alt: classNames[label] }));
  $("#examples").append(...choices("example", thumbnails));
  $("#scores thead tr").append(...cells("th", panels.map(({ model }) => model.name)));
  for (const { name, accuracies } of attacks) {
    $("#scores tbody").append(element("tr", {}, ...cells("td", [name, ...accuracies.map(percent)])));
  }
  $("#scores caption").textContent = caption;

  $("#gallery").onchange = () => {
    const [variant, position] = ["#variants", "#examples"].map((group) => {
      const choice = $(`${group} :checked`) ?? $(`${group} input`);
      choice.checked = true;
      return Number(choice.value);
    });
    const { clean, attacked, label } = examples[position];
    const files = variant ? attacked[variant - 1] : panels.map(() => clean);
    enqueue(async () => {
      const inputs = [];
      for (const file of files) inputs.push(await open(await (await download(file)).blob(), file, label));
      await classify(inputs);
    });
  };
  $("#gallery").hidden = false;
  $("#gallery").onchange();
}

async function openCamera() {
  try {
    $("video").srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    $("#camera").showModal();
  } catch (error) {
    const cause = isSecureContext ? `The camera did not open (${error.message})` : "The camera needs https";
    tell(`${cause}. You can still choose a photo.`);
  }
}

async function keepOffline() {
  const registration = await navigator.serviceWorker.register("offline.js");
  const worker = registration.active ?? registration.installing ?? registration.waiting;
  // Look for a newer export now, and not when the browser next thinks of it.
  if (registration.active) registration.update().catch(console.warn);
  while (worker.state !== "activated") {
    if (worker.state === "redundant") throw new Error("the files could not be stored");
    await new Promise((resolve) => (worker.onstatechange = resolve));
  }
}

async function start() {
  const failed = (what) => (error) => {
    loadingFault = `Could not load ${what}: ${error.message ?? error}`;
    tell();
  };
  const app = await download("app.json").then((response) => response.json()).catch(failed("the app"));
  for (const model of app?.models ?? []) panels.push(new Panel(model, app.class_names));
  $("#panels").append(...panels.map(({ card }) => card));
  $("#attention-option").hidden = !app?.models.some((model) => model.attention);
  for (const panel of panels) await panel.load().catch(failed(panel.model.name));
  if (app?.gallery) showGallery(app.gallery, app.class_names);

  $("#status").textContent = loadingFault ? "Not loaded" : "Runs on this device";
  // Without https or room to store it, the app still works online.
  keepOffline().then(() => loadingFault || ($("#status").textContent = "Works offline"), console.warn);
}

// A newer export can take over at any moment, even while the models are still loading.
if (navigator.serviceWorker?.controller) navigator.serviceWorker.oncontrollerchange = () => location.reload();
$("#retry").onclick = () => location.reload();
$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  for (const file of target.files) classifyOwn(file, file.name);
  target.value = ""; // So that the same file can be chosen again.
};
$("#open-camera").onclick = openCamera;
$("video").onplaying = () => ($("#shutter").disabled = false);
$("#shutter").onclick = () => classifyOwn($("video"), "The camera's frame");
$("#camera").onclose = () => {
  for (const track of $("video").srcObject.getTracks()) track.stop();
  $("#shutter").disabled = true;
};
$("#measure").onclick = () =>
  enqueue(async () => {
    for (const panel of panels) if (panel.seen) await panel.measure(20);
  });
enqueue(start);
