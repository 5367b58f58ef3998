import numpy as np
import pytest
from PIL import Image

from robustvit.commands import main


def test_each_column_is_moved_by_its_eps(tmp_path, monkeypatch):
    for name in ("ant", "bee"):
        (tmp_path / name).mkdir()
        for number in range(5):
            Image.new("RGB", (30, 20), (100 + number,) * 3).save(tmp_path / name / f"{number}.png")
    drawn = {}
    monkeypatch.setattr("robustvit.results.pictures.save_eps_picture", lambda _, columns, labels: drawn.update(columns))
    main(["preview", str(tmp_path), "--size=8", "--eps=[4/255,0.1]", f"--out={tmp_path / 'eps.png'}"])
    assert drawn["Clean"].shape == (4, 8, 8, 3)
    for name, eps in {"eps 4/255": 4 / 255, "eps 0.1": 0.1}.items():
        assert np.abs(drawn[name] - drawn["Clean"]) == pytest.approx(eps, abs=1e-6)


@pytest.mark.parametrize(
    ("flag", "cause"), [("--eps=[4]", "4/255"), ("--out=a.jpg", ".png"), ("--out=b.png", "exists")]
)
def test_bad_flags_are_refused(tmp_path, monkeypatch, capsys, flag, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b.png").touch()
    with pytest.raises(SystemExit, match="2"):
        main(["preview", ".", flag])
    assert cause in capsys.readouterr().err
