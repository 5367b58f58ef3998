// The camera, which runs only while its dialog is open.

import { $ } from "./dom.js";
import { notify } from "./notices.js";
import { keptShares } from "./pixels.js";

const DOUBLE_TAP = { milliseconds: 500, pixels: 50 };

/** `onPhoto` is given the video, whose frame it must take at once. */
export function offerCamera(models, onPhoto) {
  const [button, dialog, video, shutter] = ["#open-camera", "#camera", "video", "#shutter"].map($);
  let track;

  // A track that has ended, or that the system has muted, gives black frames.
  const hasPicture = () => track.readyState === "live" && !track.muted;
  const giveUp = () => {
    dialog.close();
    notify("camera", "The camera has stopped. Open it again, or choose a photo.");
  };

  button.onclick = async () => {
    // A second tap would start a second stream.
    button.disabled = true;
    notify("camera");
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
      [track] = video.srcObject.getVideoTracks();
      track.onended = giveUp;
      dialog.showModal();
    } catch (error) {
      const cause = isSecureContext ? `The camera did not open (${error.message})` : "The camera needs https";
      notify("camera", `${cause}. You can still choose a photo.`);
      button.disabled = false;
    }
  };
  video.onresize = () => outline(models, video.videoWidth, video.videoHeight);
  video.onplaying = () => (shutter.disabled = false);
  shutter.onclick = () => (hasPicture() ? onPhoto(video) : giveUp());
  dialog.onclose = () => {
    track.stop();
    [button.disabled, shutter.disabled] = [false, true];
    button.focus();
  };
  ignoreSecondTap(dialog);
}

/** The viewfinder shows the whole frame, and dims what no model is shown. */
function outline(models, width, height) {
  const shares = models.map(({ preprocess }) => keptShares(preprocess, width, height));
  const widest = (axis) => `${100 * Math.max(...shares.map((share) => share[axis]))}%`;
  Object.assign($("#kept").style, { width: widest(0), height: widest(1) });
}

/** The first tap of a double tap closes the dialog, and the second would hit whatever lies behind it. */
function ignoreSecondTap(dialog) {
  let first;
  dialog.onclick = (event) => {
    if (event.target.matches("button")) first = event;
  };
  const swallow = (event) => {
    if (dialog.open || !first || event.timeStamp - first.timeStamp > DOUBLE_TAP.milliseconds) return;
    if (Math.hypot(event.x - first.x, event.y - first.y) > DOUBLE_TAP.pixels) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", swallow, { capture: true });
}
