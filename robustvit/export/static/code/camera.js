// The camera, which runs only while its dialog is open.

import { $ } from "./dom.js";
import { notify } from "./notices.js";

/** `onPhoto` is given the video, whose frame it must take at once. */
export function offerCamera(onPhoto) {
  const [button, video, shutter] = ["#open-camera", "video", "#shutter"].map($);
  button.onclick = async () => {
    // A second tap would start a second stream.
    button.disabled = true;
    notify("camera");
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
      $("#camera").showModal();
    } catch (error) {
      const cause = isSecureContext ? `The camera did not open (${error.message})` : "The camera needs https";
      notify("camera", `${cause}. You can still choose a photo.`);
      button.disabled = false;
    }
  };
  video.onplaying = () => (shutter.disabled = false);
  shutter.onclick = () => onPhoto(video);
  $("#camera").onclose = () => {
    for (const track of video.srcObject.getTracks()) track.stop();
    [button.disabled, shutter.disabled] = [false, true];
    button.focus();
  };
}
