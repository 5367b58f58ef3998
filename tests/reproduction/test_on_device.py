from robustvit.reproduction.jobs import trainings_first
from robustvit.reproduction.plan import jobs_of
from tests.reproduction.planned import plan


def test_figure_13_is_one_job_after_both_trainings_and_each_row_reads_its_own_model(tmp_path):
    rows = plan("lightweight-figure13", out=tmp_path)
    natural, robust, job = trainings_first(jobs_of(rows))
    assert [each.settings["objective"]["class_path"] for each in job.needs] == ["nat", "pgd"]
    assert job.needs == [natural, robust]
    assert job.figures() is None
    job.folder.mkdir(parents=True)

    accuracy, overlap = {"FGSM": [0, 0.125], "PGD-5": [0.25, 0.375]}, {"FGSM": [0.5, 0.625], "PGD-5": [0.75, 0.875]}
    job._store(scores={"kept": 8, "threat": "L-inf 8/255 at 256 px", "accuracy": accuracy, "overlap": overlap})
    shown = {row[2]: [job.figures()[cell.read[0]].value for cell in cells.values()] for row, cells in rows.items()}
    assert shown == {"nat": [0, 50, 25, 75], "pgd": [12.5, 62.5, 37.5, 87.5]}
    assert job.notes() == []

    job._store(scores={"kept": 0, "threat": "L-inf 8/255 at 256 px", "accuracy": {}, "overlap": {}})
    assert list(job.figures()) == ["kept"]
    assert "No test image" in job.notes()[0]
