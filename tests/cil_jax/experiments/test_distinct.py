import pytest

import cil_jax
from cil_jax import InputError, Sweep
from cil_jax.core import sharing
from cil_jax.core.sweep import load_sweep, members
from cil_jax.engine.runner import Experiment
from cil_jax.experiments import distinct
from tests import small_runs, tiny


@pytest.fixture
def values(encoder, tmp_path):
    return small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data"))


def test_an_ablation_of_a_method_that_reads_none_of_it_is_refused(values, tmp_path, capsys):
    argv = ["sweep", "cecplus/ablation", "--base", "cecplus/folders", "--workdir", str(tmp_path / "sweep")]
    line = tiny.refusal(capsys, [*argv, *small_runs.flags(values)])
    assert "'HCM-G' and 'HCM-L' would be one computation" in line
    assert "discriminant does not read" in line and "pirl.local_weight" in line
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("prototypes", {"grid": {"train.epochs": [1, 2]}}, "does not read train.epochs"),
        ("prototypes", {"grid": {"model.backbone": ["resnet8", "resnet20"]}}, "does not read model.backbone"),
        ("prototypes", {"grid": {"classifier.bonus": [0, 1], "pirl.top_k": [2, 3]}}, "does not read pirl.top_k$"),
        ("teen", {"grid": {"classifier.shrinkage": [0.1, 0.2]}}, "does not read classifier.shrinkage"),
        ("prototypes", {"variants": {"Plain": {}, "No bonus": {"classifier.bonus": 0}}}, "configs are equal"),
    ],
)
def test_a_key_that_this_config_leaves_unread_is_named(method, options, cause, values, tmp_path):
    with pytest.raises(InputError, match=cause):
        cil_jax.sweep(Sweep(f"cecplus/folders:{method}", **options), tmp_path / "sweep", values)


@pytest.mark.parametrize("name", [name for name in cil_jax.catalogue()["sweeps"] if "robustness" not in name])
def test_a_shipped_sweep_reads_what_it_varies(name):
    sweep, demo = load_sweep(name), f"{name.partition('/')[0]}/demo"
    data = {key: value for key, value in tiny.config(demo).data.items() if key != "evaluate_on"}
    small = {"model.pretrained": None, "model.frozen": False, "model.backbone": "resnet8", "augment.size": 8}
    base = cil_jax.load_config(sweep.base, small)
    base.unlock().data.update(data, train_per_class=40)
    with sharing.scope():
        found = members(load_sweep(sweep, base), dict.fromkeys(sweep.repeats, 0))
        assert distinct.check(found, [Experiment(member.config).read for member in found]) is None


def test_gamma_is_unread_under_the_released_loss(encoder, tmp_path):
    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path / "data"), few_shot=False)
    sweep = Sweep("uahr/folders:uahr", grid={"uahr.gamma": [1, 5]})
    with pytest.raises(InputError, match=r"does not read uahr\.gamma"):
        cil_jax.sweep(sweep, tmp_path / "sweep", values | {"uahr.loss": "released"})


def test_a_flag_that_contradicts_a_variant_is_refused(tmp_path, capsys):
    argv = ["sweep", "cecplus/ablation", "--workdir", str(tmp_path / "sweep"), "--config.pirl.top_k=10"]
    assert "--config.pirl.top_k=10 contradicts the variant 'KRRM'" in tiny.refusal(capsys, argv)
    agreeing = members(load_sweep("cecplus/ways_shots"), {"pirl.queries": "9"})
    assert {member.config.pirl.queries for member in agreeing} == {9}
