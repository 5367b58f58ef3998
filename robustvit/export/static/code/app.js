// Joins the camera, the file picker and the gallery to the models that app.json lists.

import { offerCamera } from "./camera.js";
import { decode } from "./decode.js";
import { $ } from "./dom.js";
import { leaveGallery, showGallery, showThumbnails } from "./gallery.js";
import { loadRuntime } from "./model.js";
import { notify, setStatus, withProgress } from "./notices.js";
import { Panel } from "./panel.js";
import { checkForNewer, currentExport, keepOffline, watchForNewer } from "./updates.js";

const panels = [];
let running;
// Promises of the image that is chosen: one for all models, or one for each.
let chosen = [];
let queue = Promise.resolve();
let unfinished = 0;

/** Models run one at a time, so that their times are true. Downloads stay outside, as one may never end. */
function inTurn(job) {
  const done = queue.then(job);
  queue = done.catch(() => {});
  return done;
}

async function whileBusy(work) {
  const count = (change) => $("main").setAttribute("aria-busy", (unfinished += change) > 0);
  count(1);
  return work.finally(() => count(-1));
}

const loadingFailed = (what) => (error) =>
  notify(`loading ${what}`, `Could not load ${what}: ${error.message}`, { status: "Not loaded", button: "Try again" });

async function open(source, name, label) {
  const start = performance.now();
  const decoded = await decode(source, name);
  return { ...decoded, label, decodeTime: performance.now() - start };
}

const answeringFailed = (choice) => (error) => choice === chosen && notify("image", error.message ?? String(error));

/** The last image's answers go at once, and those still on their way are dropped. */
function choose(inputs) {
  chosen = inputs;
  notify("image");
  notify("camera");
  $("#measure").disabled = true;
  for (const panel of panels) panel.clear();
  whileBusy(Promise.all([...inputs.map((input) => input.catch(answeringFailed(inputs))), ...panels.map(answer)]));
  checkForNewer(running);
}

async function answer(panel, index) {
  const choice = chosen;
  const isCurrent = () => choice === chosen;
  if (!panel.run) return;
  const input = await (choice[index] ?? choice[0])?.catch(() => {});
  if (!input) return;
  await inTurn(() => isCurrent() && panel.classify(input, isCurrent)).catch(answeringFailed(choice));
  $("#measure").disabled = !panels.some(({ seen }) => seen);
}

function chooseOwn(source, name) {
  leaveGallery();
  choose([open(source, name)]);
}

function chooseExample(names, label) {
  choose(names.map(async (name) => open(await running.file(name), name, label)));
}

/** Each model answers as soon as it has loaded, whatever becomes of the other. */
async function loadModels() {
  const runtime = loadRuntime(running).catch(loadingFailed("the runtime"));
  const load = async (panel, index) => {
    const file = await running.file(panel.model.file);
    const startModel = await runtime;
    if (startModel) panel.run = await inTurn(() => startModel(file, panel.model));
    await answer(panel, index);
  };
  await Promise.all(
    panels.map(async (panel, index) => {
      await load(panel, index).catch(loadingFailed(panel.model.name));
      panel.endLoading();
    }),
  );
}

async function start() {
  running = await currentExport();
  if (!running) return;
  const { models, class_names: classNames, gallery } = running.listing;
  setStatus("Loading…");
  watchForNewer(running);
  panels.push(...models.map((model) => new Panel(model, classNames)));
  $("#attention-option").hidden = !models.some(({ attention }) => attention);
  document.body.classList.toggle("small-images", models[0].preprocess.side <= 64);
  offerCamera(models, (video) => chooseOwn(video, "The camera's frame"));
  for (const button of document.querySelectorAll("footer button")) button.disabled = false;
  if (gallery) showGallery(running.listing, chooseExample);
  showThumbnails(running);

  await withProgress("Downloading", running, loadModels);
  if (!panels.every(({ run }) => run)) return;
  setStatus("Runs on this device");
  keepOffline(running).then(
    (kept) => kept && setStatus("Works offline"),
    (error) => notify("storing", `Not ready for offline use: ${error.message}`, { button: "Try again" }),
  );
}

$("#unstarted").remove();
$("#choose").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  for (const file of target.files) chooseOwn(file, file.name);
  target.value = ""; // So that the same file can be chosen again.
};
$("#measure").onclick = () => {
  for (const panel of panels) whileBusy(inTurn(() => panel.measure(20))).catch(answeringFailed(chosen));
};
whileBusy(start()).catch(loadingFailed("the app"));
