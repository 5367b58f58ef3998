import pytest
import torch
from lightning import LightningModule, Trainer

from robustvit.data.datamodule import ImageDataModule
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [[], []], [0, 0]

    def on_train_epoch_start(self):
        self.trainer.datamodule.train_dataloader().set_epoch(self.current_epoch)

    def training_step(self, batch):
        self.trained[self.current_epoch] += batch[1].tolist()
        return self.weight * batch[0].mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated[self.current_epoch] += len(batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.slow
def test_lightning_sees_every_image_in_every_epoch_after_its_sanity_check(backend):
    spec = DataSpec(batch_size=5, train_images=31, validation_images=23, backend=backend)
    data, model = ImageDataModule(spec, open_dataset(spec), seed=0), Recorder()
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=2,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, data)
    first, second = model.trained
    assert data.backend == backend
    assert model.validated == [23, 23]
    assert sorted(first) == sorted(second) == sorted(data.dataset.train.labels)
    assert first != second
