import torch
from torch import nn


def make_net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))


class Opaque(nn.Module):
    def forward(self, images):
        centre = images.numpy(force=True)[:, :, 3:5, 3:5].mean((1, 2, 3))
        return torch.tensor([[0.5 - value, value - 0.5] for value in centre.tolist()])


def make_opaque_net():
    return Opaque()


class Stripes(torch.utils.data.Dataset):
    classes = ("across", "down")
    seeds = range(40)

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        shape = (3, 1, 8) if index % 2 else (3, 8, 1)
        generator = torch.Generator().manual_seed(self.seeds[index])
        return torch.rand(shape, generator=generator).expand(3, 8, 8), index % 2


class OtherStripes(Stripes):
    seeds = range(40, 46)
