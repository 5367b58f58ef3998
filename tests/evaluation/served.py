"""A linear model for MLServer, which imports this in an environment that has no torch."""

from pathlib import Path

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse


class Linear(MLModel):
    async def predict(self, payload):
        pixels = NumpyCodec.decode_input(payload.inputs[0])
        if pixels.dtype == np.uint8:
            pixels = pixels.transpose(0, 3, 1, 2) / np.float32(255)
        with Path("count.txt").open("a") as counts:
            print(len(pixels), file=counts)
        scores = (pixels.reshape(len(pixels), -1) - np.float32(0.5)) @ np.load("weight.npy")
        if self.name == "scores":
            return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("scores", scores)])
        names = ["abc"[answer] for answer in scores.argmax(1)]
        return InferenceResponse(model_name=self.name, outputs=[StringCodec.encode_output("label", names, False)])
