"""Each case has an interpreter of its own, as a guard that an earlier test set would stay."""

import gc
import multiprocessing
import os
import subprocess
import sys
import weakref

import pytest

PATIENCE = 60


def as_garbage(thing):
    """Leaves it for the next full collection, as the cycles of a finished Trainer do."""
    gc.set_threshold(10**9)
    cycle = [thing]
    cycle.append(cycle)
    return weakref.ref(thing)


def survives_a_collection(garbage):
    gc.collect()
    return garbage() is not None and gc.isenabled()


def callers_fork_spares(garbage):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not survives_a_collection(garbage)))
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0
    assert gc.isenabled()
    assert not survives_a_collection(garbage)


def dali_pipeline():
    from robustvit.data.loader import ImageLoader
    from robustvit.data.spec import DataSpec
    from robustvit.data.splits import open_dataset

    loader = ImageLoader(open_dataset(DataSpec(train_images=20)).train, 10, 8, backend="dali")
    assert len(list(loader)) == 2
    garbage = as_garbage(loader._batches.__self__._pipeline)
    del loader
    callers_fork_spares(garbage)


def onnx_session():
    import onnx.parser
    import torch

    from robustvit.models.onnx_model import open_session

    torch.set_num_threads(2)
    graph = '<ir_version: 9, opset_import: ["": 18]> relu (float[1] x) => (float[1] y) { y = Relu(x) }'
    callers_fork_spares(as_garbage(open_session(onnx.parser.parse_model(graph).SerializeToString())))


def given_workers():
    from robustvit.data.python_sources import Workers

    garbage = as_garbage(set())
    assert list(Workers(1, context="fork").map(survives_a_collection, [(garbage,)])) == [True]


def collector_turned_off():
    from robustvit.forks import guard_forks

    guard_forks()
    gc.disable()
    if (child := os.fork()) == 0:
        os._exit(gc.isenabled())
    assert (os.waitpid(child, 0)[1], gc.isenabled()) == (0, False)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems start their workers afresh")
@pytest.mark.parametrize("case", [dali_pipeline, onnx_session, given_workers, collector_turned_off])
@pytest.mark.slow
def test_a_fork_leaves_its_parents_garbage_and_collector_alone(case):
    if case is dali_pipeline:
        pytest.importorskip("nvidia.dali")
    subprocess.run([sys.executable, __file__, case.__name__], check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
