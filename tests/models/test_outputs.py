"""Whatever a model ends in, training gets its logits."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import robustvit
from robustvit.errors import InputError
from robustvit.models.card import card_of
from robustvit.models.checkpoint import read_checkpoint
from robustvit.models.outputs import as_logits
from robustvit.models.own import prepare_for_training
from tests.models.test_own import saved

SHAPE = (1, 2, 2)


class Net(nn.Module):
    def __init__(self, outputs, ending, scale=1.0):
        super().__init__()
        self.linear, self.ending = nn.Linear(4, outputs), ending
        self.linear.weight.data *= scale

    def logits(self, images):
        logits = self.linear(images.flatten(1))
        return torch.cat([-logits, logits], 1) / 2 if logits.shape[1] == 1 else logits

    def forward(self, images):
        return self.ending(self.linear(images.flatten(1)))


def loss_and_gradient(model, weight, images):
    loss = F.cross_entropy(model(images), torch.arange(len(images)) % 2)
    return loss, torch.autograd.grad(loss, weight)


ENDINGS = [
    (1, nn.Identity(), "logits"),
    (1, torch.squeeze, "logits"),
    (1, nn.Sigmoid(), "probabilities"),
    (1, lambda z: z.squeeze(1).sigmoid(), "probabilities"),
    (1, lambda z: {"logits": torch.sigmoid(z).view(-1)}, "probabilities"),
    (3, nn.Softmax(1), "probabilities"),
    (3, torch.sigmoid, "probabilities"),
    (3, nn.LogSoftmax(1), "logits"),
]


@pytest.mark.parametrize(("outputs", "ending", "kind"), ENDINGS)
def test_the_loss_and_its_gradient_are_those_of_the_logits_however_sure_the_model_is(outputs, ending, kind):
    net, images = Net(outputs, ending, scale=1000), torch.rand(8, *SHAPE)
    classifier = prepare_for_training(net, ("a", "b"), SHAPE)
    ours = loss_and_gradient(classifier.as_logits(), net.linear.weight, images)
    torch.testing.assert_close(ours, loss_and_gradient(net.logits, net.linear.weight, images))
    assert (classifier.card.outputs, card_of(classifier.as_logits()).outputs) == (kind, "logits")


def test_a_single_logit_keeps_its_gradient_where_the_model_is_sure():
    logit = torch.tensor([[30.0]], requires_grad=True)
    F.cross_entropy(as_logits(logit), torch.tensor([1])).backward()
    assert logit.grad.item() < 0


@pytest.mark.parametrize(
    ("outputs", "ending", "said"),
    [(1, lambda z: 1 / (1 + (-z).exp()), "probabilities"), (3, lambda z: z.exp() / z.exp().sum(1, True), None)],
)
def test_probabilities_that_are_worked_out_by_hand_train_by_their_logarithms(outputs, ending, said):
    net, images = Net(outputs, ending), torch.rand(8, *SHAPE)
    classifier = prepare_for_training(robustvit.wrap(net, outputs=said), ("a", "b"), SHAPE)
    ours = loss_and_gradient(classifier.as_logits(), net.linear.weight, images)
    torch.testing.assert_close(ours, loss_and_gradient(net.logits, net.linear.weight, images))


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (lambda z: 1 / (1 + (-z).exp()), "could be a logit or a probability"),
        (lambda z: z.sigmoid().mul_(0.5), "could be a logit or a probability"),
        (nn.LogSigmoid(), "comes from a logsigmoid"),
        (lambda z: z.argmax(1), "remove its argmax"),
    ],
)
def test_a_single_output_that_cannot_be_read_is_refused(ending, reason):
    with pytest.raises(InputError, match=reason):
        prepare_for_training(Net(1, ending), ("a", "b"), SHAPE)


def test_the_owner_keeps_a_single_output_and_a_run_exports_two_logits(tmp_path):
    net, images = Net(1, nn.Sigmoid()), torch.rand(3, *SHAPE)
    path = saved(
        prepare_for_training(robustvit.wrap(net, mean=0.5, std=0.5), ("no", "yes"), SHAPE), tmp_path / "x.ckpt"
    )
    again = robustvit.load(path, model=Net(1, nn.Sigmoid()))
    torch.testing.assert_close(again(images), net(2 * images - 1))
    assert (again.card.classes, again.card.outputs) == (("no", "yes"), "probabilities")

    classifier = read_checkpoint(path).classifier(Net(1, nn.Sigmoid()))
    program = torch.export.export(classifier, (images,), dynamic_shapes=[{0: torch.export.Dim("images")}])
    torch.testing.assert_close(program.module()(images[:2]), net.logits(2 * images[:2] - 1))


@pytest.mark.slow
def test_the_compiler_follows_the_way_round_a_softmax():
    net, images = Net(3, nn.Softmax(1), scale=1000), torch.rand(3, *SHAPE)
    compiled = torch.compile(prepare_for_training(net, (), SHAPE).as_logits(), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(images), net.logits(images))
