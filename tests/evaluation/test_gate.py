import pytest
import torch
from torch import nn

import robustvit
from robustvit.evaluation.gate import shortfall
from robustvit.results.rows import Part, Row
from robustvit.results.summary import summarise


def report_of(standing, inconclusive=()):
    rows = [Row(str(number), number % 2, 1.0, float(number < standing), 0, 0, None) for number in range(1000)]
    return summarise([Part(rows, 0, [], list(inconclusive))], "quick", 1, robustvit.Linf(0.1), 0)


@pytest.mark.parametrize(
    ("standing", "minimum", "reason"), [(551, 55.1 / 100, None), (550, 0.551, "below the minimum")]
)
def test_the_figure_itself_is_judged(standing, minimum, reason):
    found = shortfall(report_of(standing), minimum)
    assert found is None if reason is None else reason in found


def test_an_inconclusive_result_meets_no_minimum():
    assert "inconclusive" in shortfall(report_of(1000, ["No gradient."]), 0)


def test_a_constant_model_does_not_pass_on_its_majority_class():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    model[1].load_state_dict({"weight": torch.full((2, 4), 0.01).tril(), "bias": torch.tensor([9.0, 0])})
    report = robustvit.evaluate(model, torch.rand(20, 1, 2, 2), [0] * 18 + [1] * 2, suite="quick")
    assert report.robust_accuracy == 0.9
    assert "does not beat the 90%" in shortfall(report, 0.85)
