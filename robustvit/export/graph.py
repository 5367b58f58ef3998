"""A classifier as a pure function, which is what a file can hold: ReiT's noise comes in as an argument."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.nn import functional as F

from robustvit.models import resa
from robustvit.models.attention_maps import logits_and_attention_map
from robustvit.models.classifier import Classifier
from robustvit.models.reit import noise_width, tokens_chosen_by
from robustvit.models.spec import ReitSpec


class Graph(nn.Module):
    """From `images` (N, C, H, W) in [0, 1] to `logits`, and if asked for, `attention` (N, size, size).

    With ReiT it also takes `noise` (N, noise_size), standard normal, and returns the `tokens` that II-ReSA made of it.
    A runtime's own generator would not do: each new session of ONNX Runtime replays the same numbers.
    """

    def __init__(self, classifier: Classifier, attention: bool = False) -> None:
        super().__init__()
        self.classifier, self.attention, self.shape = classifier, attention, classifier.spec.input_shape
        self._noise_sizes: list[int] = []
        self._token_sizes: list[int] = []

        def measure(weight: Tensor, bias: Tensor, rows: int, spec: ReitSpec) -> Tensor:
            chosen = resa.choose(weight.new_zeros(len(weight), rows, noise_width(weight)), weight, bias, spec)
            self._noise_sizes.append(len(weight) * rows * noise_width(weight))
            self._token_sizes.append(chosen.numel())
            return chosen

        with torch.no_grad(), tokens_chosen_by(classifier, measure):
            classifier(classifier.mean.new_zeros(1, *self.shape))
        self.eval()

    @property
    def noise_size(self) -> int:
        return sum(self._noise_sizes)

    @property
    def output_names(self) -> list[str]:
        present = {"logits": True, "attention": self.attention, "tokens": self.noise_size > 0}
        return [name for name, is_present in present.items() if is_present]

    def inputs(self, images: Tensor) -> dict[str, Tensor]:
        """The arguments for one call, with fresh noise."""
        return {"images": images} | ({"noise": torch.randn(len(images), self.noise_size)} if self.noise_size else {})

    def forward(self, images: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        if noise is not None:
            torch._check(noise.shape[0] == images.shape[0], lambda: "each image needs one row of noise")
        shares = iter(() if noise is None else noise.split(self._noise_sizes, 1))
        tokens: list[Tensor] = []

        def search(weight: Tensor, bias: Tensor, rows: int, spec: ReitSpec) -> Tensor:
            chosen = resa.choose(_by_layer(next(shares), len(weight), [noise_width(weight)]), weight, bias, spec)
            tokens.append(chosen.unflatten(1, (images.shape[0], -1)).transpose(0, 1).flatten(1))
            return chosen

        with tokens_chosen_by(self.classifier, search):
            # Always resized, as a graph cannot branch on the size. At the model's own size this changes nothing.
            outputs = self._outputs(F.interpolate(images, self.shape[1:], mode="bilinear", antialias=True))
        return outputs | ({"tokens": torch.cat(tokens, 1)} if tokens else {})

    def replay(self, images: Tensor, tokens: Tensor | None = None) -> dict[str, Tensor]:
        """What the classifier itself answers, given the `tokens` of an earlier call."""
        shares = iter(() if tokens is None else tokens.split(self._token_sizes, 1))

        def recall(weight: Tensor, bias: Tensor, rows: int, spec: ReitSpec) -> Tensor:
            return _by_layer(next(shares), len(weight), [1 if spec.variant == "authors" else 2, *bias.shape[2:]])

        with tokens_chosen_by(self.classifier, recall):
            return self._outputs(images)

    def trace(self) -> ExportedProgram:
        """For any number of images, of any height and width."""
        # Sizes that differ from each other and from 1, so that none is taken for a constant.
        example = self.inputs(torch.zeros(2, self.shape[0], max(self.shape) + 3, max(self.shape) + 5))
        batch = Dim.DYNAMIC
        free = {"images": {0: batch, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, "noise": {0: batch}}
        shapes = [free[name] for name in example]
        return torch.export.export(self, tuple(example.values()), dynamic_shapes=shapes)

    def _outputs(self, images: Tensor) -> dict[str, Tensor]:
        if not self.attention:
            return {"logits": self.classifier(images)}
        return dict(zip(("logits", "attention"), logits_and_attention_map(self.classifier, images), strict=True))


def _by_layer(flat: Tensor, layers: int, row_shape: Sequence[int]) -> Tensor:
    """From (N, everything) to (layers, rows, *row_shape). Swin and MobileViT have several rows for each image."""
    return flat.unflatten(1, (layers, -1, *row_shape)).transpose(0, 1).flatten(1, 2)
