"""ONNX files as models, against ONNX Runtime's values and the gradients of the torch models that they came from."""

import json
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import robustvit
from robustvit.commands import main
from robustvit.errors import FormatError, InputError
from robustvit.models.onnx_model import GraphCopy, open_session
from robustvit.results.store import read_report
from tests import tiny


def graph(nodes, shape, **weights):
    """From x to y."""
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each) for name, each in [("x", shape), ("y", None)]
    )
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    made = helper.make_graph(nodes, "test", [x], [y], stored)
    return helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def linear(first="Identity", shape=("n", 1, 2, 2)):
    """Class 1 if the mean pixel is above 0.5."""
    nodes = [
        helper.make_node(first, ["x"], ["a"]),
        helper.make_node("Flatten", ["a"], ["b"]),
        helper.make_node("Gemm", ["b", "w", "c"], ["y"]),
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


FILTERS = np.random.default_rng(0).standard_normal((4, 2, 3, 3), np.float32)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}


@pytest.mark.parametrize(
    ("operator", "inputs", "settings"),
    [
        ("Conv", [FILTERS], {"auto_pad": "SAME_UPPER", "strides": [2, 2], "group": 2}),
        ("Conv", [FILTERS], {"pads": [0, 1, 2, 1], "dilations": [2, 1], "group": 2}),
        ("MaxPool", [], {**WINDOW, "pads": [1, 1, 1, 1], "ceil_mode": 1}),
        ("AveragePool", [], {**WINDOW, "auto_pad": "SAME_LOWER"}),
        ("AveragePool", [], {**WINDOW, "pads": [1, 1, 1, 1], "count_include_pad": 1}),
        ("Pad", [np.int64([0, 0, 1, 2, 0, 0, 0, 1])], {"mode": "reflect"}),
        ("Slice", [np.int64([-1]), np.int64([-100]), np.int64([3]), np.int64([-2])], {}),
        ("Gather", [np.int64([[0, -1]])], {"axis": -2}),
        ("GatherND", [np.int64([[1, -1], [0, 2]])], {}),
        ("ScatterND", [np.int64([[1, 2, 3]]), np.ones((1, 9), np.float32)], {}),
        ("Unsqueeze", [np.int64([-1, 1])], {}),
        ("Reshape", [np.int64([0, -1])], {}),
        ("ReduceL2", [np.int64([1])], {"keepdims": 0}),
        ("Resize", [None, None, np.int64([2, 4, 4, 5])], {"mode": "linear", "antialias": 1, "exclude_outside": 1}),
        ("InstanceNormalization", [np.float32([1, 2, 3, 4])] * 2, {}),
        ("BatchNormalization", [np.float32([1, 2, 3, 4]) + shift for shift in range(4)], {"epsilon": 0.1}),
        ("HardSigmoid", [], {"alpha": 0.4}),
    ],
)
def test_the_copy_of_an_operator_answers_as_the_runtime_does(operator, inputs, settings):
    weights = {f"w{number}": each for number, each in enumerate(inputs) if each is not None}
    names = ["" if each is None else f"w{number}" for number, each in enumerate(inputs)]
    model, x = (
        graph([helper.make_node(operator, ["x", *names], ["y"], **settings)], None, **weights),
        torch.randn(2, 4, 8, 9),
    )
    (expected,) = open_session(model.SerializeToString()).run(None, {"x": x.numpy()})
    torch.testing.assert_close(GraphCopy(model, "y")({"x": x}), torch.from_numpy(expected))


@pytest.mark.parametrize("first", ["Identity", "Shrink"])
def test_the_closed_form_is_found_with_a_copy_or_without(first, tmp_path):
    model = linear(first)
    if first == "Shrink":
        model.graph.node[0].attribute.append(helper.make_attribute("lambd", 0.0))
    images = torch.tensor([0.3, 0.49, 0.51, 0.7]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    report = robustvit.evaluate(opened(model, tmp_path), images, torch.tensor([0, 0, 1, 1]))
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0.5)
    assert any("masked" in warning for warning in report.warnings) == (first == "Shrink")


def test_a_file_that_wants_normalised_input_is_wrapped(tmp_path):
    model = robustvit.wrap(opened(linear(), tmp_path), mean=0.5, std=0.25)
    assert model(torch.ones(1, 1, 2, 2)).tolist() == [[-30, 30]]


def test_the_command_matches_classes_by_the_files_names(tmp_path):
    model = graph(
        [helper.make_node("Flatten", ["x"], ["a"]), helper.make_node("Gemm", ["a", "w", "c"], ["y"])],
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
