from robustvit.reporting.page import write_page
from tests.reporting import stored


def test_a_shipped_result_stands_beside_the_users_own_under_the_same_threat_alone(tmp_path, monkeypatch):
    for name, robust, eps in [("theirs", 0.4321, 8 / 255), ("weaker", 0.8765, 2 / 255), ("barely", 0.1357, 8 / 255)]:
        run = stored.run(tmp_path / "shipped" / name)
        figures = {"majority_accuracy": 0.1, "robust_interval": [robust - 0.04, robust + 0.04]}
        stored.evaluation(run / "quick", f"{name}/best.ckpt", name, robust, eps=eps, **figures)
    mine = stored.run(tmp_path / "runs" / "mine", "mine")
    stored.evaluation(mine / "quick", mine / "best.ckpt", "mine", 0.1234, samples=100)
    monkeypatch.setattr("robustvit.reporting.page.SHIPPED", tmp_path / "shipped")

    page = write_page(tmp_path / "runs").read_text()
    name = "theirs, 6 steps from scratch, in a changed architecture (recorded)"
    (table,) = [table for table in page.split("<table") if name in table.partition("</table>")[0]]
    assert all(figure in table.partition("</table>")[0] for figure in ("12.34", "43.21"))
    assert "suite quick, 100 images" in page
    assert "87.65" not in page
    assert "13.57" not in page
