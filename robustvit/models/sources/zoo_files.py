"""The key names of RobustBench's CIFAR files, and the normalisations that only its classes hold."""

import re
from collections.abc import Iterable

from robustvit.errors import InputError
from robustvit.models.normalisation import Normalisation
from robustvit.models.weight_files import WeightSet

CIFAR10 = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)
CIFAR100 = (0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)
# By the number of classes, and the start of the file's name in the zoo. All the others take [0, 1] pixels.
_NORMALISATIONS: dict[int, dict[str, Normalisation]] = {
    10: {
        "Hendrycks": ((0.5,), (0.5,)),
        "Rony2019": ((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),
        "Augustin2020": ((0.4913998, 0.4821586, 0.4465309), (0.2470323, 0.2434852, 0.2615878)),
        **dict.fromkeys(["Wong2020", "Rice2020", "Kireev2021", "Chen2020Efficient"], CIFAR10),
    },
    100: {
        "Hendrycks": ((0.5,), (0.5,)),
        "Chen2020Efficient": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
        **dict.fromkeys(["Wu2020", "Rice2020"], ((0.5070752, 0.4865489, 0.4409178), (0.2673343, 0.2564385, 0.2761505))),
    },
}

# A block's place, and the number of the first stage: in wide_resnet.py and resnet.py, and in dm_wide_resnet.py.
_BLOCKS = {
    re.compile(r"\b(?:block(\d)\.layer|layer(\d))\.(\d+)\.(\w+)\."): 1,
    re.compile(r"\b(?:layer\.(\d)\.block|layer_(\d))\.(\d+)\.(\w+)\."): 0,
}
_IN_A_BLOCK = {
    **dict.fromkeys(["bn1", "batchnorm_0"], "norm1"),
    **dict.fromkeys(["bn2", "batchnorm_1"], "norm2"),
    **dict.fromkeys(["conv_0", "conv_2d_1"], "conv1"),
    **dict.fromkeys(["conv_1", "conv_2d_2"], "conv2"),
    "convShortcut": "shortcut",
}
_OUTSIDE = {
    **dict.fromkeys(["conv1", "init_conv", "conv_2d"], "stem"),
    **dict.fromkeys(["bn1", "bn", "batchnorm"], "norm"),
    **dict.fromkeys(["fc", "linear", "logits"], "head"),
}


def own_key(key: str) -> str | None:
    """The key as `CifarResNet` has it, behind any prefix. None for a block that TRADES's class builds and never runs.

    >>> own_key("model.block2.layer.0.convShortcut.weight"), own_key("layer_0.1.batchnorm_1.bias"), own_key("fc.bias")
    ('model.stages.1.0.shortcut.0.weight', 'stages.0.1.norm2.bias', 'head.bias')
    """
    if "sub_block1." in key:
        return None
    if re.search(r"\bstages\.\d", key):
        return key
    for pattern, first_stage in _BLOCKS.items():
        if found := pattern.search(key):
            stage, layer = int(found[1] or found[2]) - first_stage, _IN_A_BLOCK.get(found[4], found[4])
            own = f"{key[: found.start()]}stages.{stage}.{found[3]}.{layer}.{key[found.end() :]}"
            return own.replace("shortcut.weight", "shortcut.0.weight")
    return re.sub(r"\w+(?=\.\w+$)", lambda layer: _OUTSIDE.get(layer[0], layer[0]), key)


def is_deepminds(keys: Iterable[str]) -> bool:
    return any("batchnorm_0." in key for key in keys)


def zoo_normalisation(found: WeightSet) -> Normalisation:
    """What the zoo's class for this file does to its input."""
    classes = len(found.weights.get("head.weight", ()))
    if found.file_name.startswith("Ding2020MMA"):
        raise InputError(f"{found.file_name} is for a class that standardises each image: give that as --model.factory")
    if is_deepminds(found.stored_keys):
        return CIFAR100 if classes == 100 else CIFAR10
    known = _NORMALISATIONS.get(classes, {})
    return next((each for start, each in known.items() if found.file_name.startswith(start)), ((0.0,), (1.0,)))
