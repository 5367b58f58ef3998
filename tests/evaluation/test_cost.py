import pytest
import torch

import robustvit
from robustvit.commands import main
from robustvit.evaluation.cost import expected_passes
from robustvit.evaluation.suites import read_suite
from tests import tiny


@pytest.mark.parametrize("suite", ["quick", "lightweight_trained"])
def test_a_suite_of_fixed_length_takes_the_passes_that_were_expected(suite):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 10))
    report = robustvit.evaluate(model, *tiny.batch(500, size=4), suite=suite)
    assert expected_passes(read_suite(suite), 500, 10, random=False) == pytest.approx(report.passes, rel=0.1)


@pytest.mark.slow
def test_a_dry_run_gives_the_time_and_writes_nothing(tmp_path, monkeypatch, capsys):
    tiny.train(tmp_path / "run", objective="nat", trainer__max_epochs=1)
    monkeypatch.chdir(tmp_path)
    for words in (["evaluate"], ["export", "--out=model.onnx"]):
        main([*words, "--checkpoint=run", "--dry-run"])
        assert capsys.readouterr().out.startswith("This will take about")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
