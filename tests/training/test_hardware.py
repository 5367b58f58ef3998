import pytest
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from robustvit.errors import InputError
from robustvit.training.hardware import build_trainer
from robustvit.training.module import module_class
from tests import tiny


def in_slurm(monkeypatch, **variables):
    for name, value in {"JOB_NAME": "fit", "PROCID": 0, "LOCALID": 0, "NODEID": 0, "NNODES": 1, **variables}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.parametrize(
    ("variables", "cure"),
    [({"NTASKS": 4}, "--ntasks-per-node=4"), ({"NTASKS": 4, "NTASKS_PER_NODE": 4}, "devices=4")],
)
def test_a_slurm_job_of_the_wrong_shape_is_refused_with_the_cure(monkeypatch, variables, cure):
    in_slurm(monkeypatch, **variables)
    with pytest.raises(InputError, match=cure):
        build_trainer(tiny.config(trainer__devices=2))


def test_one_slurm_task_starts_a_process_for_each_device(monkeypatch):
    in_slurm(monkeypatch, NTASKS=1)
    trainer = build_trainer(tiny.config(trainer__devices=2))
    assert isinstance(trainer.strategy.cluster_environment, LightningEnvironment)
    assert trainer.world_size == 2


def test_a_gpu_whose_driver_is_too_old_is_named(monkeypatch):
    # torch counts GPUs through the management library, which works with any driver.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="update the driver"):
        build_trainer(tiny.config(trainer__accelerator="auto"))
    assert build_trainer(tiny.config()).strategy.root_device.type == "cpu"


def test_synchronised_batchnorm_computes_what_timms_layers_did():
    model, images = tiny.classifier("mobilevit"), tiny.batch()[0]
    expected = model(images)
    sync = build_trainer(tiny.config(trainer__sync_batchnorm=True, trainer__devices=2)).strategy._layer_sync
    model = sync.apply(model).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in model.modules())
    torch.testing.assert_close(model(images), expected)
    torch.testing.assert_close(sync.revert(model).eval()(images), expected)


@pytest.mark.slow
def test_synchronised_batchnorm_without_gpus_is_refused(tmp_path):
    with pytest.raises(InputError, match="GPUs alone"):
        tiny.train(tmp_path, "cnn", trainer__sync_batchnorm=True, trainer__strategy="ddp")


@pytest.mark.parametrize(("device", "channels_last"), [("cpu", True), ("mps", False)])
def test_channels_last_is_kept_off_apples_gpus(device, channels_last):
    model = tiny.classifier("mobilevit")
    module_class(model).shortcuts.apply(model.backbone, torch.device(device), bf16=False)
    assert model.backbone.stem.conv.weight.is_contiguous() != channels_last
