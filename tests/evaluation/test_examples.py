import pytest
import torch

import robustvit
from robustvit import L2, Linf
from robustvit.attacks.pgd import pgd


@pytest.mark.slow
@pytest.mark.parametrize("threat", [Linf(0.15), L2(1.0)], ids=str)
def test_the_examples_keep_their_verdicts_and_transfer_as_well_as_pgds(plain, train_mlp, brief, threat):
    (net, images, labels), other = plain, train_mlp(seed=1)[0]
    report = robustvit.evaluate(net, images, labels, threat=threat, suite=brief())
    examples = report.adversarial

    def accuracy(model, examples):
        return (model(examples).argmax(1) == labels).double().mean().item()

    assert accuracy(net, examples) == pytest.approx(report.robust_accuracy)
    # Also where the model was already wrong.
    torch.testing.assert_close(
        threat.measure(examples - images), torch.full((60, 1, 1, 1), threat.eps), atol=0.01, rtol=0
    )
    assert accuracy(other, examples) <= accuracy(other, pgd(net, images, labels, threat))
