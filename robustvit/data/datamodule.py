"""The loaders, as Lightning wants them."""

from pathlib import Path

import torch
from lightning import LightningDataModule

from robustvit.data.extra import MixedLoader, open_extra
from robustvit.data.images import ImageSet
from robustvit.data.loader import ImageLoader, choose_backend
from robustvit.data.spec import DataSpec
from robustvit.data.splits import Splits
from robustvit.data.threads import default_workers


class ImageDataModule(LightningDataModule):
    """Loaders that shard themselves and yield on the Trainer's device. Without a Trainer: one rank, on the CPU."""

    def __init__(self, spec: DataSpec, dataset: Splits, seed: int) -> None:
        super().__init__()
        self.spec, self.dataset, self.seed = spec, dataset, seed
        self.allow_zero_length_dataloader_with_multiple_devices = True
        self._loaders: dict[tuple[object, ...], ImageLoader | MixedLoader] = {}
        self.extra = dataset.extra
        if spec.extra is not None and self.extra is None:
            self.extra = open_extra(Path(spec.extra).expanduser(), dataset.native_size, len(dataset.class_names))

    @property
    def backend(self) -> str:
        """`dali` or `torch`, the same for every loader."""
        return choose_backend(self.spec.backend, self.dataset.train, self.dataset.size, self._device)

    def train_dataloader(self) -> ImageLoader | MixedLoader:
        """Always the same loader, so that `set_epoch` reaches the one in use."""
        return self._loader(self.dataset.train, training=True)

    def val_dataloader(self) -> ImageLoader | MixedLoader:
        return self._loader(self.dataset.validation, training=False)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _loader(self, images: ImageSet, training: bool) -> ImageLoader | MixedLoader:
        trainer = self.trainer
        rank, world_size, neighbours = (
            (trainer.global_rank, trainer.world_size, trainer.num_devices) if trainer else (0, 1, 1)
        )
        key = (images, training, self._device, rank, world_size)
        if key not in self._loaders:
            device_batch = self.spec.batch_size // world_size
            added = min(round(self.spec.extra_share * device_batch), device_batch - 1) if training and self.extra else 0
            loader = ImageLoader(
                images,
                self.spec.batch_size - added * world_size,
                self.dataset.size,
                shuffle=training,
                augment=training and self.spec.augment,
                flip=self.dataset.flip,
                seed=self.seed,
                backend=self.backend,
                device=self._device,
                rank=rank,
                world_size=world_size,
                workers=self.spec.workers or default_workers(neighbours),
            )
            self._loaders[key] = MixedLoader(loader, self.extra, added) if self.extra and added else loader
        return self._loaders[key]
