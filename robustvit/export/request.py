"""What `robustvit export` is asked for. Importing this needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robustvit.errors import InputError, require_range
from robustvit.evaluation.choices import DataChoice, OwnClass
from robustvit.threats.fraction import Fraction

MOST_CALIBRATION_IMAGES = 2000
# The formats that each of these flags is for.
_FORMATS = {
    "int8": ("onnx", "app"),
    "attention": ("onnx", "pt2", "app"),
    "serve": ("app",),
    "on_device_test": ("app",),
}


@dataclass
class Request:
    """Write a model as an ONNX file, a torch.export program, a phone app or for its own library, and check it.

    Args:
        checkpoint: A checkpoint, or the folder of a run. An app takes one or two, to show side by side.
        out: The file to write, or the folder. It must not exist.
        format: library is a folder for timm or transformers, or else a state dict. Default: pt2 if out ends in .pt2,
            else onnx.
        int8: Store the weights in 8 bits.
        calibration_images: With --int8, compute in 8 bits too, within ranges that so many training images set.
        attention: Add the output `attention`. The app always has it.
        digests: Store digests of the images that the model has seen, so that `evaluate` leaves them out. Whoever has
            the export and an image can then tell whether it was among them. An app never has them.
        samples: Test images to check on. 0 needs no data set: it checks on noise, and gives no accuracy or gallery.
        eps: The budget of the attacks. Default: the last checkpoint's.
        gallery: Most test images to put in an app, clean and attacked. Whoever gets the app sees them. Default: 12 of
            a published set, and none of your own.
        on_device_test: Print the Lightweight paper's on-device test of an app's models, under FGSM and PGD-5.
        serve: After writing an app, preview it on localhost until Ctrl-C.
        runtime: For an app, a copy of the npm package onnxruntime-web. Default: download it once.
        device: Where the attacks run: cpu, cuda or cuda:N. Default: a GPU if there is one.
        dry_run: Check the request and say how long it would take.
    """

    checkpoint: list[str]
    out: str
    format: Literal["onnx", "pt2", "app", "library"] | None = None
    int8: bool = False
    calibration_images: int = 0
    attention: bool = False
    digests: bool = True
    model: OwnClass = OwnClass()  # noqa: RUF009 (frozen)
    data: DataChoice = DataChoice()  # noqa: RUF009
    samples: int = 64
    eps: Fraction | None = None
    gallery: int | None = None
    on_device_test: bool = False
    serve: bool = False
    runtime: str | None = None
    device: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        self.format = self.format or ("pt2" if self.target.suffix.lower() == ".pt2" else "onnx")
        require_range("samples", self.samples, 0)
        require_range("gallery", self.gallery, 0, 1000)
        require_range("calibration_images", self.calibration_images, 0, MOST_CALIBRATION_IMAGES)
        if self.calibration_images and not self.int8:
            raise InputError("--calibration_images sets the ranges of 8-bit arithmetic: add --int8")
        if not 1 <= len(self.checkpoint) <= (2 if self.format == "app" else 1):
            raise InputError("give one --checkpoint, or two with --format app")
        for flag, formats in _FORMATS.items():
            if getattr(self, flag) and self.format not in formats:
                raise InputError(f"--{flag} is for --format {' or '.join(formats)}")
        self.require_free_target()

    @property
    def target(self) -> Path:
        return Path(self.out).expanduser()

    def require_free_target(self) -> None:
        if self.target.exists():
            raise InputError(f"{self.target} already exists: choose another --out")
