"""The copies of ONNX's operators, against the onnx package's node tests and ONNX Runtime's values and slopes."""

import itertools
import warnings

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.backend.test.case.node import collect_testcases

from robustvit.models.onnx_graph import graph_copy
from robustvit.models.onnx_model import open_session
from robustvit.models.onnx_operators import OPERATORS
from tests.models.onnx_graphs import graph, node

# These have no copy of their own, and are replaced by their definitions.
DEFINED = {"Attention", "CenterCropPad", "GroupNormalization", "MeanVarianceNormalization", "RMSNormalization"}
DEFINED |= {"RotaryEmbedding", "Swish"}
# Parts of the names of the node tests whose settings are not copied. A graph that has them gets no gradient.
NOT_COPIED = ("tf_crop_and_resize", "training_dropout", "scatter_elements_mean", "scatternd_mean")
NOT_COPIED += ("constant_pad_negative_pads", "maxpool_2d_uint8")
# It counts the overhang of a last window as padding. The runtime does not, and CASES holds the copy to that.
NOT_COPIED += ("large_count_include_pad_is_1_ceil_mode_is_True",)
PLAIN_TYPES = ("float32", "int64", "int32", "int8", "uint8", "bool")


def is_plain(array):
    return isinstance(array, np.ndarray | np.generic) and array.dtype.name in PLAIN_TYPES and array.size > 0


@pytest.mark.slow
def test_the_onnx_packages_node_tests_pass():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if "expanded" not in case.name]
    passed, failed = set(), []
    for case in cases:
        (inputs, outputs), operator = case.data_sets[0], case.model.graph.node[0].op_type
        is_copied = operator in {*OPERATORS, *DEFINED} and not any(part in case.name for part in NOT_COPIED)
        if not is_copied or not all(map(is_plain, [*inputs, *outputs])):
            continue
        named = {each.name: torch.tensor(array) for each, array in zip(case.model.graph.input, inputs, strict=True)}
        (copied,) = graph_copy(case.model, [case.model.graph.output[0].name])(named)
        if copied.shape == outputs[0].shape and np.allclose(copied.numpy(), outputs[0], 1e-3, 1e-5, equal_nan=True):
            passed.add(operator)
        else:
            failed.append(case.name)
    assert failed == []
    assert len(passed) > 120
    assert passed >= DEFINED


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def require_the_runtimes_values_and_slopes(model, x):
    session = open_session(model.SerializeToString())

    def runtime(x):
        return torch.from_numpy(session.run(["y"], {"x": x.numpy(force=True)})[0]).double()

    (y,) = graph_copy(model, ["y"])({"x": x.requires_grad_()})
    torch.testing.assert_close(y.double(), runtime(x), rtol=1e-4, atol=1e-4)
    weights, steps = torch.randn(y.shape), 1e-3 * torch.randn(9, *x.shape)
    (gradient,) = torch.autograd.grad(y, x, weights)
    changes = torch.stack([((runtime(x + step) - runtime(x - step)) * weights).sum() / 2 for step in steps])
    # The median, as a few of the steps cross a kink.
    assert (changes - (steps * gradient).flatten(1).sum(1)).abs().median() < 0.03 * changes.abs().mean()


def one_node(opset, operator, inputs, settings, shape=(2, 4, 8, 9)):
    names = [each if isinstance(each, str) else f"w{number}" for number, each in enumerate(inputs)]
    weights = {name: each for name, each in zip(names, inputs, strict=True) if not isinstance(each, str)}
    return graph([node(operator, ["x", *names], ["y"], **settings)], shape, opset, **weights), torch.randn(shape)


FILTERS, CHANNELS = normal(4, 2, 3, 3), np.float32([1, 2, 3, 4])
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
SHRUNK, GROWN = np.float32([1, 1, 0.6, 0.7]), np.float32([1, 1, 1.5, 2.3])
CASES = [
    (20, "Conv", [FILTERS], {"auto_pad": "SAME_UPPER", "strides": [2, 2], "group": 2}),
    (20, "Conv", [FILTERS], {"pads": [0, 1, 2, 1], "dilations": [2, 1], "group": 2}),
    (20, "ConvTranspose", [FILTERS, CHANNELS], {"strides": [2, 3], "pads": [1, 0, 1, 2], "group": 2}),
    (20, "ConvTranspose", [FILTERS], {"strides": [2, 2], "output_padding": [1, 1], "dilations": [2, 1]}),
    (20, "ConvTranspose", [FILTERS], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    (20, "ConvTranspose", [FILTERS], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    (20, "ConvTranspose", [FILTERS], {"strides": [2, 2], "output_shape": [16, 18]}),
    (20, "MaxPool", [], {**WINDOW, "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    (20, "AveragePool", [], {**WINDOW, "auto_pad": "SAME_LOWER"}),
    (20, "AveragePool", [], {**WINDOW, "pads": [1, 1, 1, 1], "count_include_pad": 1}),
    (20, "AveragePool", [], {**WINDOW, "pads": [1, 1, 1, 1], "count_include_pad": 1, "ceil_mode": 1}),
    (20, "AveragePool", [], {**WINDOW, "dilations": [2, 1], "ceil_mode": 1}),
    (20, "LpPool", [], WINDOW),
    (20, "GlobalLpPool", [], {"p": 3}),
    (20, "Pad", [np.int64([0, 0, 1, 2, 0, 0, 0, 1])], {"mode": "reflect"}),
    (9, "Pad", [], {"pads": [0, 1, 1, 2, 0, 0, -1, 1], "value": 0.5}),
    (9, "Clip", [], {"min": -0.5}),
    (9, "Slice", [], {"starts": [1], "ends": [-1], "axes": [2]}),
    (20, "Slice", [np.int64([-1]), np.int64([-100]), np.int64([3]), np.int64([-2])], {}),
    (20, "Gather", [np.int64([[0, -1]])], {"axis": -2}),
    (20, "GatherND", [np.int64([[1, -1], [0, 2]])], {}),
    (20, "ScatterND", [np.int64([[1, 2, 3]]), np.ones((1, 9), np.float32)], {}),
    (20, "Unsqueeze", [np.int64([-1, 1])], {}),
    (20, "Reshape", [np.int64([0, -1])], {}),
    (20, "CumSum", [np.int64(2)], {"exclusive": 1, "reverse": 1}),
    (20, "DepthToSpace", [], {"blocksize": 2}),
    (20, "DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
    (20, "InstanceNormalization", [CHANNELS, CHANNELS], {}),
    (20, "BatchNormalization", [CHANNELS + shift for shift in range(4)], {"epsilon": 0.1}),
    (18, "GroupNormalization", [CHANNELS[:2], CHANNELS[2:]], {"num_groups": 2}),
    (21, "GroupNormalization", [CHANNELS, CHANNELS], {"num_groups": 2}),
    (23, "RMSNormalization", [normal(9)], {}),
    (20, "LpNormalization", [], {"axis": 1}),
    (20, "MeanVarianceNormalization", [], {}),
    (20, "LRN", [], {"size": 3, "alpha": 0.5}),
    (23, "Attention", ["x", "x"], {}),
    (23, "Attention", ["x", "x"], {"is_causal": 1, "scale": 0.2}),
    (20, "HardSigmoid", [], {"alpha": 0.4}),
    (9, "Selu", [], {}),
    (12, "Celu", [], {"alpha": 0.5}),
    (20, "Softsign", [], {}),
    *((20, f"Reduce{kind}", [np.int64([1])], {"keepdims": 0}) for kind in ("L1", "L2", "LogSumExp", "Prod")),
    *((opset, name, [], {}) for opset in (9, 12, 13) for name in ("Softmax", "LogSoftmax")),
    (11, "Softmax", [], {"axis": 2}),
    (20, "Resize", ["", "", np.int64([2, 4, 4, 5])], {"mode": "linear", "antialias": 1, "exclude_outside": 1}),
    (20, "Resize", ["", SHRUNK], {"mode": "cubic", "antialias": 1}),
    *((10, "Resize", [by], {"mode": mode}) for by in (SHRUNK, GROWN) for mode in ("nearest", "linear")),
    *((9, "Upsample", [GROWN], {"mode": mode}) for mode in ("nearest", "linear")),
    (7, "Upsample", [], {"scales": GROWN.tolist()}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[1]}-{case[0]}")
def test_an_operator_has_the_runtimes_values_and_slopes(case):
    require_the_runtimes_values_and_slopes(*one_node(*case))


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "Conv", "ConvTranspose"])
def test_windows_slide_along_one_axis_or_three(operator, rank):
    settings = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * rank + [0] * rank}
    filters = [normal(2, 2, *[3] * rank)] if "Conv" in operator else []
    require_the_runtimes_values_and_slopes(*one_node(20, operator, filters, settings, (2, 2, *[6] * rank)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "placing", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_every_way_to_resize(mode, placing):
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] if mode == "nearest" else ["floor"]
    if placing == "half_pixel_symmetric":
        # It puts samples exactly on pixels, where the last bit decides a floor or a ceiling.
        roundings = ["round_prefer_floor"]
    for target, rounding in itertools.product([[SHRUNK], [GROWN], ["", np.int64([2, 4, 16, 6])]], roundings):
        settings = {"mode": mode, "coordinate_transformation_mode": placing, "nearest_mode": rounding}
        require_the_runtimes_values_and_slopes(*one_node(20, "Resize", ["", *target], settings))


@pytest.mark.parametrize("condition", [True, False])
def test_the_branches_of_an_if_read_the_values_round_them(condition):
    branches = {
        f"{branch}_branch": helper.make_graph(
            [node(operator, ["a"], [branch])], branch, [], [helper.make_tensor_value_info(branch, 1, None)]
        )
        for branch, operator in {"then": "Sin", "else": "Exp"}.items()
    }
    nodes = [node("Neg", ["x"], ["a"]), node("If", ["condition"], ["y"], **branches)]
    require_the_runtimes_values_and_slopes(graph(nodes, (2, 3), condition=condition), torch.randn(2, 3))
