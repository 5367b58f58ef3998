"""A model behind a server that speaks the Open Inference Protocol over HTTP, as KServe, Triton and MLServer do."""

import os
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import urllib3
from torch import Tensor

from robustvit.errors import InputError, decoding
from robustvit.imaging.preprocess import Preprocess
from robustvit.models.card import ModelCard
from robustvit.models.service import Service

TOKEN = "ROBUSTVIT_TOKEN"
TIMEOUT = urllib3.Timeout(connect=10, read=120)
# About a minute in all, or as long as a Retry-After header asks. A redirect would take the images elsewhere.
RETRIES = urllib3.Retry(
    6,
    redirect=False,
    allowed_methods=None,
    status_forcelist={408, 429, *range(500, 600)},
    backoff_factor=1,
    raise_on_status=False,
)
_UNDESCRIBED = "The server does not describe its input, so it is sent FP32 images (N, C, H, W) in [0, 1], as input-0."


class Endpoint:
    """A function from images to the model's output. It connects to `url` alone, and through no proxy.

    Attributes:
        shape: Of one image as the server takes it, with -1 for any length.
    """

    def __init__(self, url: str) -> None:
        self.__name__ = self.url = checked_url(url)
        self._pool = urllib3.PoolManager(timeout=TIMEOUT, retries=RETRIES)
        described = self._ask("GET", self.url)
        with decoding(f"the description of {self.url}"):
            inputs = described.get("inputs") or []
            first: Any = inputs[0] if inputs else {"name": "input-0", "datatype": "FP32", "shape": [-1] * 4}
            self.input, self.datatype, shape = first["name"], first["datatype"], list(map(int, first["shape"]))
        self.is_described, self.batch_axis, self.shape = bool(inputs), shape[:-3], shape[-3:]
        takes_images = len(shape) >= 3 and self.batch_axis in ([], [1], [-1])
        if len(inputs) > 1 or not takes_images or self.datatype not in ("UINT8", "FP32", "FP64"):
            raise InputError(
                f"{self.url} takes {self.datatype} of shape {shape} in the first of {len(inputs)} inputs, and not one "
                "batch of UINT8 or FP32 images: call it from a function of your own"
            )
        self.channels_last = self.shape[2] in (1, 3) and self.shape[0] not in (1, 3)

    def __call__(self, images: Tensor) -> np.ndarray:
        pixels = (images.permute(0, 2, 3, 1) if self.channels_last else images).cpu().numpy()
        if self.datatype == "UINT8":
            if pixels.min() < 0 or pixels.max() > 1:
                raise InputError(f"{self.url} takes bytes, which cannot be normalised: leave out the mean and std")
            pixels = (255 * pixels).round().astype(np.uint8)
        if self.batch_axis == [-1]:
            return self._infer(pixels)
        return np.stack([self._infer(image.reshape(*self.batch_axis, *image.shape)).ravel() for image in pixels])

    def _infer(self, pixels: np.ndarray) -> np.ndarray:
        sent = {"name": self.input, "datatype": self.datatype, "shape": pixels.shape, "data": pixels.ravel().tolist()}
        reply = self._ask("POST", f"{self.url}/infer", json={"inputs": [sent]})
        with decoding(f"the reply of {self.url}"):
            outputs = {each["name"]: np.array(each["data"]).reshape(each["shape"]) for each in reply["outputs"]}
        # Beside a label, the scores of all classes are the answer. The top few come with a second list, and are not.
        wide = [each for each in outputs.values() if each.size > len(pixels)]
        if len(outputs) != 1 and (len(wide) != 1 or wide[0].dtype.kind != "f"):
            raise InputError(f"{self.url} gives the outputs {list(outputs)}: pick the answer in a function of your own")
        return (wide or list(outputs.values()))[0]

    def _ask(self, method: str, url: str, **body: Any) -> Any:
        token = os.environ.get(TOKEN, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{TOKEN} holds characters that no HTTP header can")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            reply = self._pool.request(method, url, headers=headers, redirect=False, **body)
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise InputError(f"{url} gave no answer, after {RETRIES.total} more tries ({cause})") from None
        if reply.status != 200:
            words = " ".join(reply.data.decode(errors="replace").split())
            # A server may quote the request.
            words = words.replace(token, "...") if token else words
            cure = f" A token goes in the environment, as {TOKEN}." if reply.status in (401, 403) else ""
            raise InputError(f"{url} answered {reply.status}: {words[:200]}{cure}")
        with decoding(f"the reply of {url}"):
            return reply.json()


def open_endpoint(url: str) -> Service:
    """Its card has the size and the channels that the server asks for."""
    endpoint = Endpoint(url)
    channels, height, width = np.roll(endpoint.shape, 1).tolist() if endpoint.channels_last else endpoint.shape
    framing = Preprocess((height, width) if min(height, width) > 0 else None, channels=1 if channels == 1 else 3)
    return Service(endpoint, ModelCard(framing, guesses=() if endpoint.is_described else (_UNDESCRIBED,)))


def is_url(given: object) -> bool:
    return isinstance(given, str) and given.startswith(("http://", "https://"))


def checked_url(url: str) -> str:
    """Results store it, so it may hold no secret, and a refusal does not repeat it.

    >>> checked_url("http://localhost:8080/v2/models/clothes/infer")
    'http://localhost:8080/v2/models/clothes'
    """
    if "@" in url or "?" in url or "#" in url:
        raise InputError(f"the model's URL may hold no password or query: put a token in the environment, as {TOKEN}")
    with decoding("the model's URL"):
        parts = urlsplit(url)
    if not is_url(url) or not parts.hostname or "/models/" not in parts.path:
        raise InputError("the model's URL must be one such as http://localhost:8080/v2/models/NAME")
    return url.rstrip("/").removesuffix("/infer")
