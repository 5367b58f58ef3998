"""Every file under configs/. The experiments run in tests/commands/test_fit.py, and the sweeps in test_sweep.py."""

import pytest

from robustvit.config.settings import Settings
from robustvit.evaluation.suites import read_suite
from robustvit.models.build import spec_for
from robustvit.reproduction.jobs import Training, with_dependencies
from robustvit.reproduction.plan import jobs_of
from robustvit.reproduction.table_checks import check_table
from robustvit.reproduction.table_files import CONFIGS, read_table_file, table_names
from robustvit.training.config import read_config
from tests.reproduction.planned import plan

FOR_FIT = [
    path for kind in (".", "models", "modifiers", "objectives", "recipes") for path in CONFIGS.glob(f"{kind}/*.yaml")
]
STUDIES = table_names(["study", "first-rows"])


def test_no_file_is_left_untested():
    tables = {CONFIGS / f"tables/{name}.yaml" for name in (*table_names(["reit", "lightweight"]), *STUDIES)}
    included = {CONFIGS / f"tables/rules/{paper}.yaml" for paper in ("reit", "lightweight")}
    scales = {CONFIGS / f"scales/{name}.yaml" for name in ("paper", "pocket", "smoke")}
    others = set(CONFIGS.rglob("*.*")) - {*FOR_FIT, *tables, *included, *scales}
    assert {path.relative_to(CONFIGS).parts[0] for path in others} == {"suites", "sweeps"}


@pytest.mark.parametrize("path", sorted(FOR_FIT), ids=lambda path: str(path.relative_to(CONFIGS)))
def test_each_fragment_is_a_config_by_itself_and_only_two_are_the_defaults(path):
    config = read_config(Settings([path]))
    assert spec_for(config.model, ("a", "b"), 32, config.reit).class_names == ("a", "b")
    assert (config.resolved == read_config(Settings()).resolved) == (path.stem in ("pgd", "dynamic_lr"))


def test_each_suite_has_its_files_name():
    names = sorted(path.stem for path in CONFIGS.glob("suites/*.yaml"))
    assert [read_suite(name).name for name in names] == names


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_each_study_has_a_distinct_valid_training_for_each_folder_at_every_scale(name):
    check_table(read_table_file(name))
    for scale in ("paper", "pocket", "smoke"):
        trainings = [job for job in with_dependencies(jobs_of(plan(name, scale))) if isinstance(job, Training)]
        configs = {str(job.config().resolved) for job in trainings}
        assert len(configs) == len(trainings) > 0
