from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct
from hypothesis import given
from hypothesis import strategies as st

from cil_jax import DivergedError
from cil_jax.core.job import ENDED, Job
from cil_jax.devices import mesh
from cil_jax.engine import driver, loop, programs
from cil_jax.parts import Objective, OptimiserOptions, bind, muon, training_job, whitening
from cil_jax.parts.memory import herd
from cil_jax.parts.schedules import Plateau, Schedule

pytestmark = pytest.mark.device

KEY = jax.random.key(0)
OPTIONS = OptimiserOptions(learning_rate=0.1, momentum=0.9, weight_decay=0.01, decay_factor=0.5, decay_epochs=2)


@struct.dataclass
class Noise:
    scale: float

    def plan(self, key):
        return jax.random.normal(key, (3,))

    def batch(self, plan, key, index):
        return self.scale * (plan + jax.random.normal(key, (3,)))


def quadratic(params, stats, batch):
    return jnp.square(params - batch).sum() / 2, (stats, {})


def job(noise=1.0, nesterov=True, start=(1, 2, 3), options=OPTIONS, **changes):
    objective = Objective(bind(quadratic), replace(options, nesterov=nesterov).optimiser(11, 3))
    return replace(training_job("fit", objective, np.float32(start), None, Noise(noise), 3), **changes)


@pytest.mark.parametrize("nesterov", [True, False])
def test_sgd_follows_pytorchs_update_rule(nesterov):
    params, velocity = np.array([1.0, 2, 3]), 0
    for step in range(11):
        gradient = params + 0.01 * params
        velocity = 0.9 * velocity + gradient
        params = params - 0.1 * 0.5 ** (step // 6) * (gradient + 0.9 * velocity if nesterov else velocity)
    np.testing.assert_allclose(loop.complete(job(0.0, nesterov), KEY).params, params, rtol=1e-4)


def test_one_cycle_rises_to_its_peak_and_falls():
    shares = [Schedule("one_cycle", 1000)(step) for step in (0, 150, 300, 650, 1000)]
    np.testing.assert_allclose(shares, [0.04, 0.52, 1, 0.5, 0], atol=1e-4)


def test_cosine_after_a_warm_up_is_optaxs():
    ours, theirs = Schedule("cosine", 50, 10.0), optax.warmup_cosine_decay_schedule(0, 1, 10, 50)
    # Optax's first step has the rate 0, and ours that of its second.
    np.testing.assert_allclose([ours(step) for step in range(10)], [theirs(step) for step in range(1, 11)], atol=1e-6)
    np.testing.assert_allclose(
        [ours(step) for step in range(10, 51)], [theirs(step) for step in range(10, 51)], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"optimizer": "adamw"}, optax.adamw(0.1, weight_decay=0.01)),
        ({"optimizer": "optax.adam", "optimizer_args": {"b1": 0.5}}, optax.adam(0.1, b1=0.5)),
        ({"optimizer": "optax.adagrad"}, optax.adagrad(0.1)),
        (
            {"optimizer": "optax.rmsprop", "optimizer_args": {"centered": 1.0}},
            optax.rmsprop(0.1, centered=True, momentum=0.9, nesterov=True),
        ),
    ],
)
def test_an_optax_optimiser_takes_its_own_steps(options, theirs):
    state = theirs.init(params := jnp.array([1.0, 2, 3]))
    for _ in range(11):
        updates, state = theirs.update(params, state, params)
        params += updates
    ours = loop.complete(job(0.0, options=replace(OPTIONS, decay_factor=1.0, **options)), KEY)
    np.testing.assert_allclose(ours.params, params, rtol=1e-3, atol=1e-4)


def test_a_job_that_ends_early_is_complete_alone_and_among_mapped_ones():
    def end_epoch(carry, objective):
        return carry, {ENDED: carry.step >= objective.validation}

    jobs = [job(end_epoch=end_epoch, convolutional=False) for _ in range(2)]
    jobs = [
        replace(one, hyper=replace(one.hyper, validation=np.int32(last)))
        for one, last in zip(jobs, (6, 99), strict=True)
    ]
    assert [epoch.steps_done for epoch in loop.epochs(jobs[0], KEY)] == [3, 11]
    last = {}
    for update in driver.epochs(jobs, [KEY] * 2, "fit", [loop.Progress(0, one.carry) for one in jobs]):
        last |= update
    assert [(one.steps_done, one.carry.step) for one in last.values()] == [(11, 6), (11, 11)]
    np.testing.assert_allclose(last[0].carry.params, loop.complete(job(steps=6), KEY).params, rtol=1e-5)


def test_the_plateau_schedule_decays_after_patience_runs_out():
    plateau, rates = Plateau(), []
    for score in [0.1, 0.2, 0.2005, 0.19, 0.2008, 0.3, 0.3, 0.3, 0.3, 0.3]:
        plateau = plateau.update(score, 1e-3, 2)
        rates.append(0.1 * Schedule("plateau", 9, decay_factor=0.5)(0, plateau))
    # As torch.optim.lr_scheduler.ReduceLROnPlateau("max", patience=2, threshold=1e-3, threshold_mode="abs") has them.
    np.testing.assert_allclose(rates, 0.1 * 0.5 ** np.array([0, 0, 0, 0, 1, 1, 1, 1, 2, 2]), rtol=1e-6)


def test_the_compiled_loop_and_stepping_from_python_agree():
    fused, stepwise = (
        [(epoch.steps_done, epoch.metrics["loss"], *np.array(epoch.carry.params)) for epoch in loop.epochs(case, KEY)]
        for case in (job(convolutional=False), job())
    )
    assert [epoch[0] for epoch in fused] == [3, 6, 9, 11]
    np.testing.assert_allclose(fused, stepwise, rtol=1e-4)


def test_an_accelerators_fixed_loops_and_packed_kernels_change_no_result(monkeypatch):
    kernel = np.arange(72, dtype=np.float32).reshape(2, 3, 4, 3) / 72
    case = job(start=kernel, steps=40, steps_per_epoch=23)
    found = []
    for on_cpu in (True, False):
        monkeypatch.setattr(mesh, "on_cpu", lambda on_cpu=on_cpu: on_cpu)
        found.append(
            [(end.steps_done, end.metrics["loss"], *end.carry.params.ravel()) for end in loop.epochs(case, KEY)]
        )
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-5)
    assert '"known_trip_count":{"n":"10"}' in programs.traced(case, KEY)["step"].lower().compile().as_text()


def test_a_job_goes_on_exactly_from_any_epoch_and_leaves_its_inputs_alive():
    halfway = loop.complete(job(steps=6), KEY)
    *_, last = loop.epochs(job(), KEY, start=loop.Progress(6, halfway))
    np.testing.assert_array_equal(last.carry.params, loop.complete(job(), KEY).params)
    assert halfway.step == 6


def test_weights_that_overflow_in_an_epochs_last_step_are_never_handed_on():
    with pytest.raises(DivergedError, match="epoch 1"):
        next(loop.epochs(job(options=replace(OPTIONS, learning_rate=3e38), steps=1), KEY))


def test_the_fingerprint_changes_with_anything_that_changes_the_result():
    variants = [job(), job(2.0), job(nesterov=False), job(steps=10), job(start=[0, 2, 3])]
    prints = [programs.fingerprint(variant, KEY) for variant in variants] + [
        programs.fingerprint(job(), jax.random.key(1))
    ]
    assert len(set(prints)) == len(prints)
    assert programs.fingerprint(job(), KEY) == prints[0]


@given(st.integers(0, 10_000))
def test_herding_matches_icarls_algorithm(seed):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((40, 6), np.float32)
    labels = rng.permutation([0] * 20 + [1] * 3 + [3] * 9 + [-1] * 8)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    for label, ours in enumerate(np.asarray(herd(features, labels, np.arange(4), 5))):
        members, picked = np.flatnonzero(labels == label), []
        for _ in range(min(5, len(members))):
            gaps = {i: np.linalg.norm(unit[members].mean(0) - unit[[*picked, i]].mean(0)) for i in members}
            picked.append(min(set(members) - set(picked), key=gaps.get))
        assert ours.tolist() == picked + [-1] * (5 - len(picked))


def test_herding_no_class_picks_nothing():
    assert herd(np.ones((3, 2), np.float32), np.zeros(3, int), [], 5).shape == (0, 5)


def test_muon_steps_along_the_orthogonal_factor_and_keeps_the_length():
    kernel, direction = np.random.default_rng(0).standard_normal((2, 3, 3, 4, 8), np.float32)
    direction *= np.linspace(1, 4, 8, dtype=np.float32)
    moved = np.asarray(muon.turned(kernel, direction, 0.01))
    left, _, right = np.linalg.svd(direction.reshape(36, 8), full_matrices=False)
    step, wanted = (kernel - moved).ravel(), (left @ right).ravel()
    assert np.linalg.norm(moved) == pytest.approx(np.linalg.norm(kernel), rel=1e-5)
    assert np.linalg.norm(step) == pytest.approx(0.01 * np.linalg.norm(kernel), rel=0.02)
    assert step @ wanted / np.linalg.norm(step) / np.linalg.norm(wanted) > 0.97


def test_whitening_leaves_unit_variance_within_classes_and_ignores_padding():
    rng, labels = np.random.default_rng(0), np.r_[np.arange(300) % 3, [-1] * 20]
    features = np.float32(rng.normal(size=(320, 5)) @ rng.normal(size=(5, 5)) + 3 * np.eye(5)[labels])
    white = np.asarray(whitening.fit(features, labels, 4, 0.0)(features))[:300]
    residuals = np.concatenate([white[label::3] - white[label::3].mean(0) for label in range(3)])
    np.testing.assert_allclose(residuals.T @ residuals / 300, np.eye(5), atol=5e-3)
    np.testing.assert_allclose(white.mean(0), 0, atol=1e-4)


def test_a_job_without_metrics_waits_for_each_step_before_the_last(monkeypatch):
    waited = []
    monkeypatch.setattr(jax, "block_until_ready", waited.append)
    loop.complete(Job("count", lambda carry, *_: (carry + 1, {}), np.int32(0), Noise(1.0), None, 301, 301), KEY)
    assert waited[:4] in ([None, 1, 2, 3], [None, 10, 20, 30])
