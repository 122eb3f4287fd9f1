import json
from dataclasses import fields
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import cil_jax
from cil_jax.cli.main import main
from cil_jax.data import glyphs
from cil_jax.engine import programs
from cil_jax.engine.runner import Experiment
from tests import tiny
from uahr_jax.phases import Phases

DEMO = "uahr/demo"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A whole run, with what the method was handed and the programs compiled while it learned each phase."""
    run = SimpleNamespace(workdir=tmp_path_factory.mktemp("finished") / "run", handed=[], compiled=[[]])
    stage_for = Experiment.stage

    def spy(self, index, state):
        run.method, run.spec = self.method, self.benchmark.spec
        run.handed.append((state, stage := stage_for(self, index, state)))
        run.compiled.append([])
        return stage

    def listen(event, seconds, fun_name="", **_):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            run.compiled[-1].append(fun_name)

    programs._programs.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(listen)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Experiment, "stage", spy)
        run.results = cil_jax.run(tiny.config(DEMO), run.workdir)
    jax.monitoring.unregister_event_duration_listener(listen)
    return run


@pytest.mark.slow
def test_nothing_is_compiled_after_the_first_incremental_phase(finished):
    _, _, second, *later = finished.compiled
    assert len({int(stage.train.count) for _, stage in finished.handed}) > 5
    assert second.count("jit(advance)") == 2  # The training step and the encoding of the phase's images.
    assert later == [[]] * 7


def test_a_method_sees_only_its_phase_and_its_memory(finished):
    dataset, names = glyphs.generate(20, 4), Phases(tiny.config(DEMO)).class_names
    assert all(isinstance(value, int) for value in vars(finished.spec).values())
    assert "family_" not in tiny.config(DEMO).to_json()
    for state, stage in finished.handed:
        assert [field.name for field in fields(stage)] == [
            "index",
            "classes",
            "train",
            "validation",
            "revised",
            "implied",
        ]
        assert stage.implied is None
        for samples in (stage.train, stage.validation):
            images, labels, rows, count = vars(samples).values()
            assert labels.max() < stage.classes.stop
            np.testing.assert_array_equal(images, dataset.train.images[rows[:count]])
            for label, row in zip(labels[:count], rows[:count], strict=True):
                assert dataset.class_names[dataset.train.labels[row]] in dataset.families.get(
                    names[label], [names[label]]
                )
        labels, rows = np.asarray(stage.train.labels), np.asarray(stage.train.rows)
        for old in range(stage.classes.start):
            assert rows[labels == old].tolist() == np.asarray(state.memory.rows)[old].tolist()
        assert state.memory.rows.shape[1] == 2
        assert set(np.asarray(stage.validation.labels)) - {-1} <= set(stage.classes)


def test_unseen_columns_are_never_predicted(finished):
    state, stage = finished.handed[2]
    eager = state.replace(head=state.head | {"bias": np.full(116, 1e6)})
    predicted = finished.method.scores(eager, np.ones((1, 64))) >= 0
    assert np.flatnonzero(predicted).tolist() == list(range(stage.classes.start))


def test_results_and_report_have_the_matrix_and_the_inferred_hierarchy(finished):
    stages = finished.results["stages"]
    assert [len(stage["pw_js_by_phase"]) for stage in stages] == list(range(1, 10))
    inferred = {name: parent for stage in stages[1:] for name, parent in stage["parents"].items()}
    truth = {child: name for name, family in glyphs.generate(1, 1).families.items() for child in family}
    right = [parent == truth.get(name) for name, parent in inferred.items() if not name.startswith("family_")]
    assert (len(inferred), len(right)) == (104, 100)
    assert finished.results["summary"]["parent_accuracy"] == sum(right)
    assert "Inferred hierarchy" in (finished.workdir / "report.html").read_text()


def test_the_plateau_schedule_lowers_the_rate_and_restarts_each_phase(finished):
    for phase in (1, 2):
        rates = [
            e["learning_rate"] for e in tiny.logged(finished.workdir) if (e["stage"], e["job"]) == (phase, "train")
        ]
        assert rates == pytest.approx(rates[0] * np.array([1, 1, 1, 0.8]))
        assert rates[0] == tiny.config(DEMO).train.learning_rate


def test_a_phase_ends_at_its_last_decay(finished, tmp_path):
    cil_jax.run(tiny.config(DEMO, stages=1, train__max_decays=1), tmp_path)
    rates = [entry["learning_rate"] for entry in tiny.logged(tmp_path) if entry["job"] == "train"]
    whole = [e["learning_rate"] for e in tiny.logged(finished.workdir) if (e["stage"], e["job"]) == (0, "train")]
    assert rates == [rate for rate in whole if rate == whole[0]] != whole


@pytest.mark.slow
def test_a_run_killed_in_a_phase_resumes_with_its_memory_teacher_and_schedule(finished, tmp_path, capsys):
    workdir = tmp_path / "run"
    two_epochs = [e["step"] for e in tiny.logged(finished.workdir) if (e["stage"], e["job"]) == (2, "train")][1]
    argv = tiny.arguments(DEMO, workdir)
    tiny.kill_when_exists([*argv, "--config.checkpoint_seconds=0"], workdir / f"checkpoints/jobs/2/train/{two_epochs}")
    assert main(argv) == 0
    assert "stage 2 train: resuming" in capsys.readouterr().err
    tiny.assert_same_run(workdir, finished.workdir, 8)


@pytest.mark.slow
def test_uahr_with_both_parts_off_is_icarl_cnn(tmp_path):
    def head(name, **changes):
        workdir = tmp_path / str(len(list(tmp_path.iterdir())))
        cil_jax.run(tiny.config(name, stages=2, train__epochs=1, train__learning_rate=0.5, **changes), workdir)
        return tiny.stored_state(workdir, 1)["head.kernel"]

    baseline = head(f"{DEMO}:icarl_cnn")
    assert "parents" not in json.loads((tmp_path / "0" / "results.json").read_text())["stages"][1]
    # The paper's margins always apply. The released ones wait for a surer teacher than one epoch gives.
    neither, hda, gre = (
        head(DEMO, uahr__margins="paper", uahr__sigma=1, uahr__hda=hda, uahr__gre=gre)
        for hda, gre in ((0, 0), (1, 0), (0, 1))
    )
    np.testing.assert_allclose(neither, baseline, atol=1e-5)
    assert not np.allclose(hda, baseline, atol=1e-4)
    assert not np.allclose(gre, baseline, atol=1e-4)


@pytest.mark.slow
def test_the_papers_forms_find_parents_better_than_chance(tmp_path):
    forms = {f"uahr__{part}": "paper" for part in ("loss", "parents", "margins")}
    config = tiny.config(DEMO, stages=2, train__schedule="one_cycle", train__epochs=8, memory__per_class=0, **forms)
    results = cil_jax.run(config, tmp_path / "run")
    assert results["summary"]["parent_accuracy"] > 25  # A guess among the 12 superclasses and "none" gets 8.
    assert cil_jax.run(config, tmp_path / "run") == results, "an empty memory should open again"
