import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from cil_jax.data import glyphs
from classic_jax import forgetting, metrics
from classic_jax.tasks import Tasks, class_order, task_columns
from classic_jax.training import TrainOptions
from tests import small_runs, tiny


def test_the_class_order_is_that_in_pycils_logs():
    assert class_order(100, 1993)[:12].tolist() == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76, 40, 89]
    assert class_order(100, 1993)[-4:].tolist() == [29, 49, 57, 33]
    assert class_order(3, None).tolist() == [0, 1, 2]


@given(st.integers(1, 40), st.integers(0, 40), st.integers(1, 50))
def test_tasks_cover_every_class_once_and_only_the_last_is_short(first, later, increment):
    tasks = task_columns(first + later, first, increment)
    assert [column for task in tasks for column in task] == list(range(first + later))
    whole, left = divmod(later, increment)
    assert [*map(len, tasks)] == [first] + [increment] * whole + [left] * bool(left)


def test_scores_and_forgetting_of_worked_examples():
    true, predicted = np.array([0, 0, 1, 2, 3, 3, 3, 3]), np.array([0, 3, 1, 0, 3, 3, 3, 0])
    scores = metrics.task_scores(predicted, true, [range(2), range(2, 3), range(3, 4)])
    assert scores == {"accuracy": 62.5, "old": 50, "new": 75, "accuracy_by_task": [pytest.approx(200 / 3), 0, 75]}
    assert forgetting([[80], [90, 60], [50, 70, 10]]) == (40 + 0) / 2
    assert forgetting([[80]]) is None


def test_a_task_has_all_the_images_of_its_classes_and_a_ceiling_all_so_far():
    benchmark, dataset = Tasks(tiny.config("classic/demo")), glyphs.generate(20, 4)
    for history, columns in ((None, range(10, 14)), ("complete", range(14))):
        samples = benchmark.stage(2, history=history).train
        rows, labels = samples.rows[: samples.count], samples.labels[: samples.count]
        assert sorted(labels) == sorted([*columns] * 20) and len(set(rows)) == len(rows)
        assert [benchmark.class_names[at] for at in labels] == [dataset.class_names[at] for at in rows % 100]
        np.testing.assert_array_equal(samples.images, dataset.train.images[rows])


def test_held_out_scoring_uses_no_test_image_and_trains_on_none_that_it_scores():
    benchmark = Tasks(tiny.config("classic/demo", data__evaluate_on="held_out"))
    scored, trained, every = (
        {image.tobytes() for image in images}
        for images in (benchmark.images, benchmark.training_images, glyphs.generate(20, 4).train.images)
    )
    assert (len(scored), len(trained), scored | trained) == (400, 1600, every)


@pytest.mark.parametrize(("total", "quotas"), [(100, [16, 10, 7]), (None, [3, 3, 3])])
def test_a_memory_is_shared_out_or_grows(total, quotas):
    config = tiny.config("classic/demo:er", memory__total=total, memory__per_class=3)
    experiment, tasks = tiny.rehearse(config, 3)
    tables = [np.asarray(task.state.memory.rows) for task in tasks]
    for table, quota, seen in zip(tables, quotas, (6, 10, 14), strict=True):
        assert (table >= 0).sum(1).tolist() == [quota] * seen + [0] * (100 - seen)
    np.testing.assert_array_equal(tables[2][:6, : quotas[2]], tables[0][:6, : quotas[2]])
    assert tasks[2].stage.train.count == 80 + 10 * quotas[1]
    assert len(tasks[1].stage.train.labels) == len(tasks[2].stage.train.labels)
    assert ("memory.per_class" in experiment.read) == (total is None)


def test_a_method_may_not_keep_more_than_its_share():
    experiment, (task,) = tiny.rehearse(tiny.config("classic/demo:er"), 1)
    with pytest.raises(ValueError, match="holds more than"):
        experiment.stage(2, task.state)  # Its exemplars are shared among six classes, and not ten.


@pytest.mark.parametrize(
    ("task", "epochs", "milestones", "decay"), [(0, 200, [60, 120, 170], 5e-4), (1, 170, [80, 120], 2e-4)]
)
def test_the_default_schedule_is_pycils(task, epochs, milestones, decay):
    optimiser = TrainOptions().for_task(task, steps_per_epoch=3)
    steps = np.arange(optimiser.schedule.steps)
    expected = 0.1 ** np.searchsorted(milestones, np.arange(epochs), "right").repeat(3)
    np.testing.assert_allclose(jax.vmap(optimiser.schedule)(steps), expected, rtol=1e-5)
    assert optimiser.factory.traced["weight_decay"] == decay


def test_podnets_weights_grow_with_the_classes():
    _, (_, task) = tiny.rehearse(tiny.config("classic/demo:podnet"), 2)
    loss = task.jobs["train"].hyper.loss
    assert [term.weight for term in loss.terms] == pytest.approx([1, (10 / 4) ** 0.5, 5 * (10 / 4) ** 0.5])
    assert loss.maps and loss.exclusive and loss.hold_old


def test_a_run_and_its_report_have_the_matrix_and_forgetting(encoder, tmp_path):
    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data"), few_shot=False)
    values |= {"data.name": "folders", "data.base_classes": 3, "data.increment": 2}
    results = cil_jax.run("classic/cifar100_dinov2", tmp_path / "run", values)
    matrix = [record["accuracy_by_task"] for record in results["stages"]]
    assert [*map(len, matrix)] == [1, 2, 3]
    assert results["summary"]["last_accuracy"] == pytest.approx(np.average(matrix[-1], weights=[3, 2, 1]))

    results["stages"][0]["accuracy_by_task"], results["stages"][1]["accuracy_by_task"] = [90], [70, 80]
    results["stages"][2]["accuracy_by_task"] = [60, 70, 50]
    (tmp_path / "run" / "results.json").write_text(json.dumps(results))
    table = cil_jax.compare(tmp_path / "run", tmp_path / "out", detail=False).table
    assert table.rows[0][table.headings.index("Forgetting")].mean == 20


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("data.base_classes=101", "only 100 classes"),
        ("data.increment=0", "data.increment must be at least 1"),
        ("memory.total=99", "less than one for each of the 100 classes"),
        ("train.milestones=80,120", "train.milestones takes shares"),
        ("train.first_milestones=half", "train.first_milestones takes shares"),
    ],
)
def test_a_bad_setting_is_named(flag, cause, tmp_path, capsys):
    assert cause in tiny.refusal(capsys, [*tiny.arguments("classic/demo", tmp_path / "run"), f"--config.{flag}"])


@pytest.mark.parametrize(("shots", "warned"), [(5, False), (20, True)])
def test_a_few_shot_session_that_outgrows_its_steps_says_so(shots, warned, capsys):
    tiny.rehearse(tiny.config("cecplus/demo:finetune", data__shots=shots, tuning__steps=3), 2)
    assert ("only 1.9 epochs. Raise tuning.steps" in capsys.readouterr().err) == warned
