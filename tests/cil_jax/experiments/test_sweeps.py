import signal

import jax
import numpy as np
import pytest

import cil_jax
from cil_jax import InputError, Sweep
from cil_jax.cli.main import main
from cil_jax.core.sweep import load_sweep, members
from cil_jax.engine import loop, placing
from tests import tiny

# On so weak an encoder, a high PIRL rate makes all cosines equal, and then rounding decides the accuracy.
FEW_SHOT = tiny.config("cecplus/demo", stages=2, pirl__ways=11)
GRID = Sweep(FEW_SHOT, grid={"pirl.top_k": [2, 9], "pirl.local_weight": [0.5, 2]}, repeats={"data.draw": [0, 1]})


def assert_close(workdir, reference, stage=1):
    tiny.assert_close_logs(workdir, reference, rel=1e-3)
    ours, theirs = (tiny.stored_state(folder, stage) for folder in (workdir, reference))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.fixture
def started(monkeypatch):
    """The name of each job that runs, with its number of variants."""
    found, epochs, stacked_epochs = [], loop.epochs, loop.stacked_epochs

    def alone(job, *args):
        found.append((job.name, 1))
        return epochs(job, *args)

    def stacked(stack, *args):
        found.append((stack.jobs[0].name, stack.placement.size))
        return stacked_epochs(stack, *args)

    monkeypatch.setattr(loop, "epochs", alone)
    monkeypatch.setattr(loop, "stacked_epochs", stacked)
    return found


@pytest.mark.device
@pytest.mark.slow
def test_a_grid_of_traced_values_compiles_once_and_each_variant_is_its_own_run(tmp_path, started, caplog):
    cil_jax.run(FEW_SHOT, tmp_path / "warm" / "run")
    started.clear()
    with jax.log_compiles():
        runs = cil_jax.sweep(GRID, tmp_path / "grid")
    assert sum("Finished XLA compilation of jit(advance)" in line for line in caplog.messages) == 1
    views = [(f"view0-turn{turns}", 1) for turns in range(4)]
    assert started[:8] == [("pretrain", 1), ("features", 1), *views, ("pirl", 4), ("evaluate", 1)]
    states = [tiny.stored_state(tmp_path / "grid" / run["folder"], 1) for run in runs]
    assert len({(state["sums"].tobytes(), state["module.output"].tobytes()) for state in states}) == 8
    for run in (runs[0], runs[-1]):
        cil_jax.run(
            FEW_SHOT, alone := tmp_path / "warm" / run["folder"], run["point"] | run["repeat"] | {"reuse": False}
        )
        assert_close(tmp_path / "grid" / run["folder"], alone)
    extended = cil_jax.run(FEW_SHOT, tmp_path / "grid" / run["folder"], run["point"] | run["repeat"] | {"stages": 3})
    assert extended["stages"][:2] == run["results"]["stages"]


@pytest.mark.slow
def test_a_sweep_in_chunks_resumes_and_outlives_a_variant_that_diverges(tmp_path, started, monkeypatch, capsys):
    sweep = Sweep(FEW_SHOT, grid={"pirl.learning_rate": [1e-4, 1e30, 3e-4]}, repeats={"seed": [0]})
    monkeypatch.setattr(placing, "_parts", lambda stack, _: 2 if stack.placement.size > 2 else 1)
    cil_jax.run(FEW_SHOT, tmp_path / "pretrained")
    # Five encoding jobs of 19 steps, and then the second epoch of the first chunk.
    tiny.signal_at_poll(monkeypatch, 5 * 19 + 2, signal.SIGTERM)
    with pytest.raises(cil_jax.Preempted):
        cil_jax.sweep(sweep, tmp_path / "sweep")
    assert started[-1] == ("pirl", 2)
    first, diverged, last = cil_jax.sweep(sweep, tmp_path / "sweep")
    assert "pirl: resuming at step 40" in capsys.readouterr().err
    assert (diverged["results"], "stopped being finite" in diverged["error"]) == (None, True)
    assert "stopped being finite" in (tmp_path / "sweep/report/report.md").read_text()
    assert_close(tmp_path / "sweep" / first["folder"], _alone(tmp_path, 1e-4))
    assert_close(tmp_path / "sweep" / last["folder"], _alone(tmp_path, 3e-4))


def _alone(folder, rate):
    cil_jax.run(FEW_SHOT, folder / str(rate), {"pirl.learning_rate": rate})
    return folder / str(rate)


@pytest.mark.device
@pytest.mark.slow
def test_seeds_and_switches_of_a_mapped_head_match_their_own_runs(tmp_path, encoder, started):
    frozen = {"model__pretrained": str(encoder), "model__frozen": True}
    base = tiny.config("uahr/demo", stages=2, train__epochs=2, train__learning_rate=0.5, **frozen)
    runs = cil_jax.sweep(Sweep(base, grid={"uahr.hda": [False, True]}, repeats={"seed": [0, 1]}), tmp_path / "sweep")
    assert [size for name, size in started if name == "train"] == [2, 4]
    cil_jax.run(base, tmp_path / "own" / "run", {"seed": 1})
    assert_close(tmp_path / "sweep" / runs[-1]["folder"], tmp_path / "own" / "run")


@pytest.mark.slow
def test_chunks_shrink_to_the_memory(tmp_path, started, monkeypatch):
    monkeypatch.setattr(placing, "_memory", lambda: 3_500_000)
    cil_jax.sweep(GRID, tmp_path / "sweep", {"data.draw": 0, "stages": 1, "train.epochs": 1})
    assert [size for name, size in started if name == "pirl"] == [2, 2]


@pytest.mark.parametrize("name", cil_jax.catalogue()["sweeps"])
def test_a_shipped_sweep_has_distinct_runs_and_its_published_rows_exist(name):
    found = members(sweep := load_sweep(name), {})
    assert len({one.config.to_json() for one in found}) == len(found) > 1
    assert set(sweep.published) <= {one.row for one in found}


def test_an_override_reaches_every_run_and_holds_an_axis():
    found = members(load_sweep("cecplus/draws", "cecplus/demo"), {"data.draw": "4", "train.epochs": "2"})
    assert [(one.folder, one.config.data.draw, one.config.train.epochs) for one in found] == [
        ("method=prototypes", 4, 2),
        ("method=cecplus", 4, 2),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"pirl.topk": [2]}}, "did you mean 'pirl.top_k'"),
        ({"grid": {"pirl.top_k": 5}}, "must have a list"),
        ({"grid": {"method": "cecplus"}}, "must have a list"),
        ({"grid": {"pirl.top_k": []}}, "must have a list"),
        ({"grid": {"pirl.top_k": [5, "5"]}}, "is repeated"),
        ({"grid": {"pirl.top_k": [5, 1]}}, "pirl.top_k=1: pirl.top_k must be at least 2"),
        ({"grid": {"seed": [0]}, "repeats": {"seed": [1]}}, "seed in two places"),
        ({"repeats": {"seed": range(10**12)}}, "the most is 4,096"),
        ({"variants": ["a"]}, "must map each name"),
        ({"variants": {"../A": {}, "a": {}}}, "share the folder a"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        cil_jax.sweep(Sweep(FEW_SHOT, **options), tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_the_command_names_a_mistyped_sweep_and_a_file_that_is_not_one(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def get_sweep():\n    return {}\n")
    assert "must return a cil_jax.Sweep" in tiny.refusal(capsys, ["sweep", str(tmp_path / "mine.py")])
    assert "did you mean 'uahr/orders'" in tiny.refusal(capsys, ["sweep", "uahr/order"])
    assert main(["list"]) == 0
    assert "cecplus/ablation" in capsys.readouterr().out
