"""The loaders, as Lightning wants them."""

import torch
from lightning import LightningDataModule

from robustvit.data.images import ImageSet
from robustvit.data.loader import ImageLoader, MixedLoader, choose_backend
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
        rank, world_size, local_devices = 0, 1, 1
        if trainer := self.trainer:
            rank, world_size, local_devices = trainer.global_rank, trainer.world_size, trainer.num_devices
        key = (images, training, self._device, rank, world_size)
        if key not in self._loaders:
            extra = self.dataset.extra
            added = self.spec.extra_images(world_size) if training else 0
            loader = ImageLoader(
                images,
                self.spec.batch_size - added * world_size,
                self.dataset.size,
                shuffle=training,
                augment=training and bool(self.spec.augment),
                # IDBH has a crop of its own for small images.
                crop="idbh" not in self.spec.augmentations or not (images.side or images.from_python),
                flip=self.dataset.flip,
                seed=self.seed,
                backend=self.backend,
                device=self._device,
                rank=rank,
                world_size=world_size,
                workers=self.spec.workers or default_workers(local_devices),
            )
            self._loaders[key] = MixedLoader(loader, extra, added) if extra and added else loader
        return self._loaders[key]
