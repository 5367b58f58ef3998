"""A folder is resumed by its own model, and refuses one that differs only outside its weights."""

import numpy as np
import pytest
import torch

import robustvit
from robustvit import InputError


def evaluate(model, images, labels, out, **options):
    return robustvit.evaluate(model, images[:8], labels[:8], suite="quick", out=out, **options)


def certify(model, images, labels, out, **options):
    return robustvit.certify(model, images[:8], labels[:8], draws=10, attack=False, out=out, **options)


def noisy(strength):
    return lambda model, x: model(x + strength * torch.randn_like(x))


def noisy_by_its_own_generator(strength, generator=np.random.default_rng(0)):  # noqa: B008
    return lambda model, x: model(x + strength * torch.from_numpy(generator.standard_normal(x.shape, np.float32)))


def rounding(levels):
    # The digits have 17 levels, so only the noisy copies tell these apart.
    return lambda model, x: model(x + ((x * levels).round() / levels - x).detach())


@pytest.mark.parametrize("measure", [evaluate, certify])
@pytest.mark.parametrize(
    ("defence", "first", "second"),
    [(noisy, 0.001, 1.0), (noisy, 0.1, 0.11), (noisy_by_its_own_generator, 0.05, 0.2), (rounding, 16, 32)],
)
def test_another_setting_of_a_defence_is_refused(digits, wrap, tmp_path, measure, defence, first, second):
    model, *data = digits
    result = measure(wrap(model, defence(first)), *data, tmp_path)
    assert measure(wrap(model, defence(first)), *data, tmp_path, batch_size=3) == result
    with pytest.raises(InputError, match="differs in outputs"):
        measure(wrap(model, defence(second)), *data, tmp_path)


def test_other_names_for_the_outputs_are_refused(digits, tmp_path):
    model, images, labels = digits
    data = torch.utils.data.TensorDataset(images[:8], labels[:8])
    data.classes = names = list("abcdefghij")
    robustvit.evaluate(robustvit.wrap(model, classes=names), data, suite="quick", out=tmp_path)
    with pytest.raises(InputError, match="differs in classes"):
        robustvit.evaluate(robustvit.wrap(model, classes=names[::-1]), data, suite="quick", out=tmp_path)
