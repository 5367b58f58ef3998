"""Logits, probabilities and labels are each read for what they are."""

import pytest
import torch
from torch import nn

import robustvit
from robustvit.errors import InputError
from robustvit.evaluation.verdict import WARNINGS
from tests.evaluation.false_defences import top_probability

# Of each image from the plane where its mean is 0.5, in L2. Four in five are of class 1.
DISTANCES = torch.tensor([-0.035, 0.035, 0.035, 0.035, 0.3] * 2)
IMAGES, LABELS = (0.5 + DISTANCES / 2).view(-1, 1, 1, 1).repeat(1, 1, 2, 2), (DISTANCES > 0).long()
BINARY = {
    "sigmoid": lambda z: z.sigmoid(),
    "squeezed": lambda z: z.sigmoid().squeeze(1),
    "saturated": lambda z: (1000 * z).sigmoid(),
    "written out": lambda z: 1 / (1 + (-z).exp()),
    "log-sigmoid": nn.functional.logsigmoid,
    "flag": lambda z: z[:, 0] > 0,
}


def binary(wrap, ending):
    return wrap(nn.Identity(), lambda _, x: ending(20 * (x.flatten(1).mean(1, keepdim=True) - 0.5)))


@pytest.mark.slow
@pytest.mark.parametrize("name", BINARY)
def test_a_single_output_is_read_as_the_probability_that_it_is(wrap, brief, name):
    model = binary(wrap, BINARY[name])
    report = robustvit.evaluate(model, IMAGES, LABELS, threat=robustvit.L2(0.1), suite=brief("distance"))
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0.2)
    torch.testing.assert_close(report.distances, DISTANCES.abs(), rtol=0.02, atol=0)
    assert any("probability of class 1" in each for each in report.assumptions) == (name == "written out")
    radii = robustvit.certify(model, IMAGES, LABELS, sigma=0.25, draws=1000, attack=False, batch_size=4096).radii
    assert (radii <= DISTANCES.abs()).all()
    assert radii[-1] > 0.2


def test_a_single_output_that_was_taken_for_a_probability_and_is_none_is_refused(wrap):
    def logit(_, x):
        return 0.5 + 5 * ((x.flatten(1).mean(1, keepdim=True) - 0.7).abs() < 0.01)

    with pytest.raises(InputError, match="outputs='logits'"):
        robustvit.evaluate(wrap(nn.Identity(), logit), torch.cat([IMAGES, IMAGES[:1] * 0 + 0.7]), [1] * 11, 0.01)


def test_the_top_probability_alone_is_no_sigmoid(plain, wrap):
    report = robustvit.evaluate(wrap(plain[0], top_probability), *plain[1:], 0.01, "quick")
    assert WARNINGS["probabilities"] in report.warnings
    assert WARNINGS["squashed"] not in report.warnings


@pytest.mark.parametrize("suite", ["quick", "adaptive"])
def test_a_gradient_that_broke_every_image_is_not_called_masked(plain, wrap, suite):
    # Like a large undefended network, this one is far from linear over one grey level.
    fragile = wrap(plain[0], lambda net, x: net(x + 0.3 * (x * 255 - (x * 255).round())))
    report = robustvit.evaluate(fragile, *plain[1:], 0.9, suite)
    assert (report.robust_accuracy, report.warnings) == (0, [])
