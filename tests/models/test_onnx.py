"""ONNX files as models, against ONNX Runtime's values and the gradients of the torch models that they came from."""

import json
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from PIL import Image
from torch import nn

import robustvit
from robustvit.commands import main
from robustvit.errors import FormatError, InputError
from robustvit.models.onnx_model import open_session
from robustvit.models.onnx_operators import OPERATORS
from robustvit.models.outputs import trace_output
from robustvit.results.store import read_report
from tests import tiny
from tests.models.onnx_graphs import graph, node


def linear(shape=("n", 1, 2, 2)):
    """Class 1 if the mean pixel is above 0.5."""
    nodes = [
        node("Identity", ["x"], ["a"]),
        node("Flatten", ["a"], ["b"]),
        node("Gemm", ["b", "w", "c"], ["y"]),
    ]
    return graph(nodes, shape, w=np.float32([[-5, 5]] * 4), c=np.float32([10, -10]))


def opened(model, folder):
    onnx.save(model, folder / "model.onnx")
    return robustvit.load(folder / "model.onnx")


def gradient(model, images):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(model(images).square().sum(), images)[0]


class ChannelsLast(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images.permute(0, 3, 1, 2))


@pytest.mark.parametrize("family", ["vit", "cnn"])
def test_a_file_for_one_channels_last_image_takes_any_batch_and_has_its_sources_gradient(family, tmp_path):
    source, images = tiny.classifier(family), tiny.batch(3)[0]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(ChannelsLast(source).eval(), torch.rand(1, 16, 16, 3), tmp_path / "m.onnx", dynamo=False)
    model, runtime = robustvit.load(tmp_path / "m.onnx"), open_session((tmp_path / "m.onnx").read_bytes())
    (first,) = runtime.run(None, {runtime.get_inputs()[0].name: images[:1].permute(0, 2, 3, 1).numpy()})
    assert torch.equal(model(images.clone().requires_grad_())[:1], torch.from_numpy(first))
    torch.testing.assert_close(gradient(model, images), gradient(source, images), rtol=1e-3, atol=1e-4)


def hidden_by(nodes, opset=20, **weights):
    """`linear`, behind these nodes from x to a."""
    rest = linear().graph.node[1:]
    return graph(
        [*nodes, *rest], ("n", 1, 2, 2), opset, w=np.float32([[-5, 5]] * 4), c=np.float32([10, -10]), **weights
    )


def measured(model, folder, **options):
    """Of these four images, the outer two are beyond the reach of 8/255."""
    images = torch.tensor([0.3, 0.49, 0.51, 0.7]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    return robustvit.evaluate(opened(model, folder), images, torch.tensor([0, 0, 1, 1]), **options)


def test_the_closed_form_is_found(tmp_path):
    report = measured(linear(), tmp_path)
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0.5)
    assert not any("masked" in warning for warning in report.warnings)


@pytest.mark.slow
def test_a_step_inside_the_graph_is_attacked_through_a_smooth_stand_in(tmp_path):
    nodes = [node("Mul", ["x", "levels"], ["m"]), node("Round", ["m"], ["r"]), node("Div", ["r", "levels"], ["a"])]
    assert measured(hidden_by(nodes, levels=np.float32(255)), tmp_path).robust_accuracy == 0.5


@pytest.mark.slow
def test_a_graph_that_has_no_copy_gets_its_true_figure_or_none_and_fails_the_gate(tmp_path):
    """The mean pixel of each image lies about 0.11 from the boundary, so eps 0.2 breaks them all."""
    for name, grey in {"rings": 100, "strokes": 155}.items():
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(3):
            pixels = np.random.default_rng([grey, number]).integers(grey - 20, grey + 20, (16, 16, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{number}.png")
    nodes = [
        node("Flatten", ["x"], ["flat"]),
        node("Scaler", ["flat"], ["b"], domain="ai.onnx.ml", offset=[0.5], scale=[1.0]),
        node("MatMul", ["b", "w"], ["y"]),
    ]
    model = graph(nodes, ("n", 3, 16, 16), w=np.float32([[-1, 1]] * 768))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    flags = f"--checkpoint={tmp_path}/m.onnx --data.name=folder --data.root={tmp_path}/images --eps=0.2"
    for suite in ("quick", "adaptive"):
        with pytest.raises(SystemExit) as end:
            main(
                [
                    "evaluate",
                    *flags.split(),
                    f"--suite={suite}",
                    "--min_robust_accuracy=0.9",
                    f"--out={tmp_path / suite}",
                ]
            )
        report = read_report(tmp_path / suite)
        assert (end.value.code, report.clean_accuracy) == (3, 1)
        assert report.robust_accuracy in (0, None)


def test_a_copy_that_answers_otherwise_gives_no_gradient(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(OPERATORS, "Identity", torch.neg)
    assert not opened(linear(), tmp_path)(torch.rand(2, 1, 2, 2, requires_grad=True)).requires_grad
    assert "model.onnx has no gradient: its copy in torch differs" in caplog.text


@pytest.mark.parametrize(("ending", "opset"), [("Softmax", 9), ("LogSoftmax", 11), ("Softmax", 20), ("Sigmoid", 20)])
def test_a_saturated_ending_is_attacked_through_its_input(ending, opset, tmp_path):
    """As SqueezeNet ends: on (N, classes, 1, 1), where the default axis was 1 until opset 13."""
    settings = {"axis": 1} if (ending, opset) == ("Softmax", 20) else {}
    nodes = [
        node("Conv", ["x", "w", "c"], ["a"]),
        node(ending, ["a"], ["b"], **settings),
        node("Flatten", ["b"], ["y"]),
    ]
    signs = np.float32([1] if ending == "Sigmoid" else [-1, 1])
    weights = {"w": 1e5 * signs.reshape(-1, 1, 1, 1) * np.ones((1, 1, 2, 2), np.float32), "c": -2e5 * signs}
    report = measured(graph(nodes, ("n", 1, 2, 2), opset, **weights), tmp_path, suite="quick")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0.5)


def test_a_softmax_over_another_axis_is_left_as_the_graph_has_it(tmp_path):
    model = graph([node("Softmax", ["x"], ["a"]), node("Flatten", ["a"], ["y"])], ("n", 1, 2, 2))
    images = torch.rand(3, 1, 2, 2)
    torch.testing.assert_close(opened(model, tmp_path)(images), images.softmax(-1).flatten(1))


def test_a_graph_of_free_size_is_copied_at_the_size_that_it_is_given(tmp_path):
    model = opened(linear(shape=("n", 1, "height", "width")), tmp_path)
    assert gradient(model, torch.ones(1, 1, 2, 2)).tolist() == [[[[200, 200], [200, 200]]]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet", "inception_v1", "shufflenet"])
def test_the_onnx_packages_own_models_are_copied(name):
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    model = robustvit.load(folder / f"light_{name}.onnx")
    expected = numpy_helper.to_array(onnx.load_tensor(folder / f"light_{name}_output_0.pb"))
    answer = trace_output(model, torch.linspace(0, 1, 3 * 224 * 224).view(1, 3, 224, 224).requires_grad_())
    assert (answer.activation, answer.pre_activation.requires_grad) == ("softmax", True)
    np.testing.assert_allclose(answer.output.detach(), expected.reshape(1, -1), rtol=1e-3)


@pytest.mark.slow
def test_a_vit_with_the_attention_operator_has_its_sources_gradient(tmp_path):
    source, images = tiny.classifier("vit").eval(), tiny.batch(2)[0]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(source, (images,), tmp_path / "m.onnx", opset_version=23, verbose=False)
    assert "Attention" in {each.op_type for each in onnx.load(tmp_path / "m.onnx").graph.node}
    model = robustvit.load(tmp_path / "m.onnx")
    torch.testing.assert_close(gradient(model, images), gradient(source, images), rtol=1e-3, atol=1e-4)


class Gated(nn.Module):
    """A residual block with a squeeze-and-excitation gate."""

    def __init__(self):
        super().__init__()
        self.stem, self.gate, self.head = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1), nn.Linear(8, 4)
        self.pool = nn.AdaptiveAvgPool2d(1)

    def forward(self, images):
        x = torch.max_pool2d(self.stem(images).relu(), 2)
        return self.head(self.pool(x + x * self.gate(self.pool(x)).sigmoid()).flatten(1))


@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_a_file_that_the_runtime_has_quantised_has_nearly_its_sources_gradient(form, tmp_path):
    # After robustvit, which switches the runtime's telemetry off.
    from onnxruntime.quantization import QuantFormat, quantize_static

    source, images = Gated().eval(), torch.rand(4, 3, 8, 8)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(source, images, tmp_path / "m.onnx", dynamo=False, input_names=["x"])
    # On wider values, so that none of those of the images is clipped.
    wider = [{"x": (3 * torch.rand_like(images) - shift).numpy()} for shift in (0, 1, 2)]
    reader = SimpleNamespace(get_next=partial(next, iter(wider), None))
    quantize_static(tmp_path / "m.onnx", tmp_path / "int8.onnx", reader, QuantFormat[form], per_channel=True)
    gradients = (gradient(model, images).flatten() for model in (robustvit.load(tmp_path / "int8.onnx"), source))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9


def test_a_file_that_wants_normalised_input_is_wrapped(tmp_path):
    model = robustvit.wrap(opened(linear(), tmp_path), mean=0.5, std=0.25)
    assert model(torch.ones(1, 1, 2, 2)).tolist() == [[-30, 30]]


def test_the_command_matches_classes_by_the_files_names(tmp_path):
    model = graph(
        [node("Flatten", ["x"], ["a"]), node("Gemm", ["a", "w", "c"], ["y"])],
        (1, 3, 8, 8),
        w=np.zeros((192, 10), np.float32),
        c=np.arange(10, dtype=np.float32),
    )
    about = {"robustvit": {"format": 1}, "class_names": list("9876543210"), "image_size": 8}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    opened(model, tmp_path)
    flags = "--data.name=digits", "--samples=10", "--suite=quick", "--eps=0", f"--out={tmp_path / 'out'}"
    main(["evaluate", f"--checkpoint={tmp_path / 'model.onnx'}", *flags])
    report = read_report(tmp_path / "out")
    assert [name for name, figures in report.per_class.items() if figures["clean_accuracy"]] == ["0"]
    assert report.source["model"] == "model.onnx"
    helper.set_model_props(model, {"robustvit": '{"format": 2}'})
    with pytest.raises(FormatError, match="format 2"):
        opened(model, tmp_path)


def test_weights_are_read_beside_the_file_and_nowhere_else(tmp_path):
    (folder := tmp_path / "inside").mkdir()
    model = linear()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert robustvit.load(folder / "m.onnx")(torch.ones(1, 1, 2, 2)).tolist() == [[-10, 10]]
    (folder / "weights").rename(tmp_path / "weights")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../weights"
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=r"cannot open.*\.\./weights"):
        robustvit.load(folder / "m.onnx")


def test_sparse_weights_in_another_file_are_refused(tmp_path):
    model = linear()
    values = model.graph.sparse_initializer.add().values
    values.data_location = onnx.TensorProto.EXTERNAL
    values.external_data.add(key="location", value="weights")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="cannot open"):
        robustvit.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"<html>", "cannot open"),
        (b"", "cannot open"),
        (linear(shape=("n", 4)).SerializeToString(), "one batch of images"),
    ],
    ids=["html", "empty", "no images"],
)
def test_other_files_are_refused(tmp_path, content, reason):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        robustvit.load(tmp_path / "m.onnx")
