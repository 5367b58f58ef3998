"""What a competent user writes today: timm, torchattacks and torchvision's DataLoader. It shares no code with `fit`."""

import multiprocessing
from collections.abc import Callable, Iterable
from itertools import chain, repeat

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from robustvit.attacks.torchattacks import require_torchattacks
from robustvit.bench.machine import default_device
from robustvit.bench.timing import Timer
from robustvit.data.images import ImageSet
from robustvit.models.spec import ModelSpec

EPS, STEP_SIZE, STEPS, BETA = 8 / 255, 2 / 255, 10, 6.0


class _Pictures(Dataset):
    """As torchvision's CIFAR10 class works: an array in memory, and a PIL transform for each image."""

    def __init__(self, images: ImageSet, transform: Callable[[Image.Image], Tensor]) -> None:
        self.pixels = (
            images.read(range(len(images)), 32).mul_(255).round_().byte().permute(0, 2, 3, 1).contiguous().numpy()
        )
        self.labels, self.transform = images.labels, transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def torchvision_loader(images: ImageSet, batch_size: int, size: int, training: bool, workers: int) -> DataLoader:
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()] if training else []
    transform = transforms.Compose([*augment, transforms.Resize(size), transforms.ToTensor()])
    # A fork of this process could inherit a lock that one of its threads holds. The server has only imported torch.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return DataLoader(
        _Pictures(images, transform),
        batch_size,
        shuffle=training,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=True,
        pin_memory=torch.cuda.is_available(),
    )


def require_packages() -> None:
    """Of `pgd` and `train`."""
    require_torchattacks("the benchmark's baseline")


def timm_model(spec: ModelSpec) -> nn.Module:
    torch.backends.cudnn.benchmark = True
    network = timm.create_model(spec.name, num_classes=len(spec.class_names), **spec.arguments)
    return nn.Sequential(_Normalise(spec), network).to(default_device())


def pgd(model: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
    import torchattacks

    return torchattacks.PGD(model, EPS, STEP_SIZE, STEPS)


def train(timer: Timer, batches: Iterable[tuple[Tensor, Tensor]], spec: ModelSpec, objective: str, bf16: bool) -> None:
    """PGD-10 or TRADES training with SGD and clipping, for the timer's steps."""
    device, model = default_device(), timm_model(spec)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    attack = pgd(model)

    for _, batch in zip(range(timer.total_steps), chain.from_iterable(repeat(batches)), strict=False):
        images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            if objective == "trades":
                loss = _trades_loss(model, images, labels)
            else:
                loss = F.cross_entropy(model(attack(images, labels)), labels)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        timer.tick()


class _Normalise(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        statistics = spec.card.preprocess.mean, spec.card.preprocess.std
        self.mean, self.std = (nn.Buffer(torch.tensor(values).view(3, 1, 1)) for values in statistics)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def _trades_loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    def divergence(attacked: Tensor, clean_logits: Tensor) -> Tensor:
        return F.kl_div(model(attacked).log_softmax(1), clean_logits.softmax(1), reduction="batchmean")

    model.eval()
    attacked = images + 0.001 * torch.randn_like(images)
    for _ in range(STEPS):
        attacked.requires_grad_()
        # The usual loop computes the clean logits again at each step.
        (gradient,) = torch.autograd.grad(divergence(attacked, model(images)), attacked)
        attacked = (attacked.detach() + STEP_SIZE * gradient.sign()).clamp(images - EPS, images + EPS).clamp(0, 1)
    model.train()
    clean_logits = model(images)
    return F.cross_entropy(clean_logits, labels) + BETA * divergence(attacked, clean_logits)
