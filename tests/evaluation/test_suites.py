import pytest

from robustvit.config.bundle import BUNDLE
from robustvit.errors import InputError
from robustvit.evaluation.suites import read_suite

PGD = "{name: P, method: pgd, steps: 3}"


def test_every_shipped_suite_reads_and_bears_its_files_name():
    names = sorted(path.stem for path in (BUNDLE / "configs" / "suites").glob("*.yaml"))
    assert [read_suite(name).name for name in names] == names
    assert {"adaptive", "quick", "autoattack", "reit", "lightweight", "corruptions", "shift"} <= set(names)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format: 2", "format 2.*upgrade"),
        ("format: 1", "either attacks"),
        (f"format: 1\nattacks: [{PGD}, {PGD}]", "same name"),
        ("format: 1\nattacks: [{name: P, method: pgd, steps: 0}]", "attacks.0.pgd.steps"),
        ("format: 1\nattacks: [{name: P, method: pgd, steps: 3, step: 1}]", "attacks.0.pgd.step: Extra"),
        ("format: 1\nattacks: [{name: P, method: os.system}]", "expected tags"),
    ],
)
def test_a_faulty_suite_file_is_refused_with_the_place(tmp_path, text, cause):
    path = tmp_path / "mine.yaml"
    path.write_text(f"name: mine\nversion: 1\n{text}")
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        read_suite(str(path))
