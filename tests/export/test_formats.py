import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch
from torch.testing import assert_close

import robustvit
from robustvit.errors import InputError
from robustvit.export import formats
from robustvit.export.graph import Graph
from robustvit.export.int8 import calibrate, quantise
from robustvit.models import reit
from robustvit.models.attention_maps import attention_map
from robustvit.models.card import ModelCard
from robustvit.models.onnx_graph import graph_copy
from robustvit.models.spec import ReitSpec
from tests import tiny


def close(actual, expected):
    assert_close(actual, expected, rtol=0, atol=1e-4)


def short_model(family, spec):
    """Tracing takes time for each operation, so layers that only repeat an earlier kind are left out."""
    model = tiny.classifier(family, spec).requires_grad_(False)
    if family == "swin":
        del model.backbone.layers[0].blocks[0], model.backbone.layers[1].blocks[1]
    if family == "mobilevit":
        for stage in model.backbone.stages[:-1]:
            del stage[1:]
        del model.backbone.stages[-1][-1].transformer[1:]
        # Statistics that fit the weights, or the logits would hardly depend on the image.
        for _ in range(30):
            model.train()(torch.rand(2, 3, 32, 32))
    return model.eval()


def has_local_paths(content):
    return any(path.encode() in content for path in (sys.prefix, str(Path(robustvit.__file__).parent)))


@pytest.mark.slow
@pytest.mark.parametrize("spec", [None, ReitSpec(search_steps=1)], ids=["plain", "reit"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_onnx_runtime_answers_as_pytorch_at_any_batch_and_image_size(family, spec, tmp_path):
    model = short_model(family, spec)
    graph, size = Graph(model, attention=spec is None), model.spec.image_size
    exported = formats.to_onnx(graph)
    for shape in [(1, 3, size, size), (5, 3, size, size), (5, 3, 8, 8), (2, 3, 70, 11)]:
        inputs = graph.inputs(torch.rand(shape))
        answer = exported.run(inputs)
        close(answer["logits"], graph.replay(inputs["images"], answer.get("tokens"))["logits"])
        close(answer, graph(**inputs))
    assert (answer["logits"][0] - answer["logits"][1]).abs().max() > 1e-3
    if spec is None:
        images = torch.rand(2, 3, size, size)
        close(exported.run({"images": images}), {"logits": model(images), "attention": attention_map(model, images)})
    assert torch.equal(exported(inputs["images"]), exported(inputs["images"])) == (spec is None)

    stored = onnx.load_from_string(exported.content)
    onnx.checker.check_model(stored, full_check=True)
    assert not any(node.op_type.startswith("Random") for node in stored.graph.node)
    assert [axis.dim_param for axis in stored.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        "",
        "height",
        "width",
    ]
    metadata = {entry.key: json.loads(entry.value) for entry in stored.metadata_props}
    assert (metadata["class_names"], metadata["noise_size"]) == (list("0123456789"), graph.noise_size)
    assert not has_local_paths(exported.content)

    small = quantise(exported)
    assert len(small.content) < (0.35 if family == "mobilevit" else 0.9) * len(exported.content)
    error = small.run(inputs)["logits"] - answer["logits"]
    assert 0 < error.norm() < 0.1 * answer["logits"].norm()

    (tmp_path / "small.onnx").write_bytes(small.content)
    loaded = robustvit.load(tmp_path / "small.onnx")
    assert (loaded.spec.class_names, loaded.backbone.noise_size) == (model.spec.class_names, graph.noise_size)
    close(*graph_copy(onnx.load(tmp_path / "small.onnx"), ["logits"])(inputs), small.run(inputs)["logits"])

    if family != "mobilevit":
        integer = calibrate(exported, torch.cat([inputs["images"], torch.rand(8, *inputs["images"].shape[1:])]))
        assert 0 < (integer.run(inputs)["logits"] - answer["logits"]).norm() < 0.2 * answer["logits"].norm()
        assert not has_local_paths(integer.content)


@pytest.mark.parametrize("spec", [ReitSpec(), ReitSpec(variant="authors"), ReitSpec(pair=False)], ids=str)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_row_of_noise_does_for_its_image_what_the_generator_would(family, spec, monkeypatch):
    model = tiny.classifier(family, spec).double().requires_grad_(False)
    graph = Graph(model)
    images, noise = (each.double() for each in graph.inputs(torch.rand(2, 3, 16, 16)).values())
    answer = graph(images, noise)
    assert_close(graph.replay(images, answer["tokens"])["logits"], answer["logits"])

    numbers = iter(noise[1].tolist())
    draw = lambda shape, like: like.new_tensor([next(numbers) for _ in range(torch.Size(shape).numel())]).view(shape)  # noqa: E731
    monkeypatch.setattr(reit, "_noise", draw)
    assert_close(model(images[1:]), answer["logits"][1:])
    assert next(numbers, None) is None


@pytest.mark.slow
def test_pt2_holds_a_program_for_any_size_with_its_classes():
    model = tiny.classifier("vit", ReitSpec(search_steps=1))
    model.set_card(model.card.with_normalisation(*model.card.normalisation[:2], "bgr", "user"))
    model.spec = replace(model.spec, name=f"local-dir:{sys.prefix}/vit")
    graph, metadata = Graph(model), {"class_names": "", "card": ""}
    content = formats.to_pt2(graph).content
    program = torch.export.load(io.BytesIO(content), extra_files=metadata).module()
    for shape in [(1, 3, 16, 16), (5, 3, 40, 9)]:
        inputs = graph.inputs(torch.rand(shape))
        close(program(*inputs.values()), graph(**inputs))
    assert json.loads(metadata["class_names"]) == list("0123456789")
    card = ModelCard.from_plain(json.loads(metadata["card"]))
    assert (card.classes, card.outputs, card.normalises) == (tuple("0123456789"), "logits", False)
    assert not has_local_paths(content)


def test_a_model_too_large_for_one_file_is_refused_before_tracing(monkeypatch):
    monkeypatch.setattr(formats, "MOST_ONNX_WEIGHTS", 1000)
    with pytest.raises(InputError, match="use --format pt2"):
        formats.to_onnx(Graph(tiny.classifier()))
