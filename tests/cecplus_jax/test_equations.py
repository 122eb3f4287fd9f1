"""CEC+ against a plain NumPy transcription of the paper, in float64."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cecplus_jax
from cecplus_jax import KRRM, attention, krrm, metrics
from cecplus_jax.episodes import Episode
from cecplus_jax.pirl import PirlLoss, hard_concepts
from cil_jax.parts import calibration

pytestmark = pytest.mark.device

WIDTH, BASE, WAYS, SHOTS, QUERIES = 8, 9, 4, 2, 3
SEEDS = st.integers(0, 10_000)
refine = jax.jit(krrm.refine, static_argnums=3)
pirl_loss = jax.jit(PirlLoss.__call__)


def random_params(rng, form):
    shapes = jax.eval_shape(lambda: krrm.init(jax.random.key(0), WIDTH, form))
    return {name: rng.normal(0, 0.5, leaf.shape) for name, leaf in shapes.items()}


def softmax(values):
    return np.exp(values - values.max()) / np.exp(values - values.max()).sum()


def cos(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def paper_refine(params, vector, knowledge, form):
    relation = softmax((vector @ params["query"]) @ (knowledge @ params["key"]).T / np.sqrt(WIDTH))  # Eq. 3
    weighted = relation @ (knowledge @ params["value"])  # Eq. 4
    if form == "paper":
        return (vector + weighted) @ params["output"] + params["output_bias"]  # Eq. 5
    summed = vector + weighted @ params["output"] + params["output_bias"]
    normed = (summed - summed.mean()) / np.sqrt(summed.var() + 1e-5) * params["norm_scale"] + params["norm_bias"]
    return normed - normed.mean()


def paper_task_loss(params, knowledge, form, weights, queries_by_label, top_k):
    losses = []
    for label, queries in queries_by_label.items():
        for query in queries:
            top = sorted(range(len(weights)), key=lambda c: -cos(query, weights[c]))[:top_k]
            top = top if label in top else [*top[:-1], label]
            gathered = [paper_refine(params, weights[c], knowledge, form) for c in top]
            refined = paper_refine(params, query, knowledge, form)
            losses.append(-np.log(softmax(np.array([16 * cos(refined, w) for w in gathered]))[top.index(label)]))
    return np.mean(losses)


@pytest.mark.parametrize("form", krrm.FORMS)
@given(seed=SEEDS)
def test_krrm_is_equations_3_to_5(form, seed):
    rng = np.random.default_rng(seed)
    params, vectors, knowledge = random_params(rng, form), rng.normal(size=(5, WIDTH)), rng.normal(size=(7, WIDTH))
    expected = [paper_refine(params, vector, knowledge, form) for vector in vectors]
    np.testing.assert_allclose(jax.jit(KRRM(form).apply)({"params": params}, vectors, knowledge), expected, atol=1e-4)


@pytest.mark.parametrize("form", krrm.FORMS)
@given(seed=SEEDS, top_k=st.integers(2, 12))
def test_the_pirl_loss_is_algorithm_1(form, seed, top_k):
    rng = np.random.default_rng(seed)
    params, prototypes, knowledge = random_params(rng, form), *rng.normal(size=(2, BASE, WIDTH))
    classes = rng.permutation(BASE)[:WAYS]
    support, query = rng.normal(size=(2, WAYS, SHOTS, WIDTH)), rng.normal(size=(2, WAYS, QUERIES, WIDTH))

    def task(weights, first_label, queries):
        return paper_task_loss(params, knowledge, form, weights, dict(enumerate(queries, first_label)), top_k)

    pseudo_new, rotated = support.mean(2)
    local_weights = [*pseudo_new, *rotated]
    local = task(local_weights, 0, query[0]) + task(local_weights, WAYS, query[1])  # Eq. 6
    pseudo_base = [prototypes[label] for label in range(BASE) if label not in classes]
    whole = task([*pseudo_base, *pseudo_new], BASE - WAYS, query[0])

    numbers = PirlLoss(form, top_k=top_k, local_weight=0.5, global_weight=1.5)
    loss, parts = pirl_loss(numbers, params, Episode(classes, support, query), prototypes, knowledge)
    np.testing.assert_allclose([parts["local"], parts["global"], loss], [local, whole, 0.5 * local + 1.5 * whole], 1e-4)


def test_tied_concepts_still_number_k():
    mask = hard_concepts(np.zeros((5, 2)), np.eye(5, dtype=bool)[:, [4, 0]], 3).T
    assert mask.astype(int).tolist() == [[1, 1, 0, 0, 1], [1, 1, 1, 0, 0]]


def test_an_untrained_krrm_adds_nothing():
    vectors, knowledge = np.random.default_rng(0).normal(size=(2, 5, WIDTH))
    paper, layernorm = (refine(krrm.init(jax.random.key(0), WIDTH, f), vectors, knowledge, f) for f in krrm.FORMS)
    np.testing.assert_allclose(paper, vectors, atol=1e-6)
    standardised = (vectors - vectors.mean(1, keepdims=True)) / vectors.std(1, keepdims=True)
    np.testing.assert_allclose(layernorm, standardised, atol=1e-4)


def test_the_layernorm_form_has_as_many_parameters_as_cecs_module():
    shapes = jax.eval_shape(lambda: krrm.init(jax.random.key(0), 512, "layernorm"))
    assert sum(leaf.size for leaf in shapes.values()) == 1_050_112


def test_scores_on_a_worked_example():
    scores = metrics.session_scores(np.array([0, 1, 1, 2, 2, 0]), np.array([0, 1, 1, 0, 2, 3]), base_classes=2)
    assert scores == pytest.approx({"accuracy": 400 / 6, "base": 75, "new": 50, "harmonic": 60})
    assert metrics.session_scores(np.array([1, 0]), np.array([0, 1]), 1)["harmonic"] == 0
    assert metrics.session_scores(np.array([0]), np.array([0]), 1)["new"] is None
    assert metrics.run_scores([80, 70, 45]) == {"last_accuracy": 45, "average_accuracy": 65, "performance_drop": 35}


@given(seed=SEEDS, present=st.integers(1, 6))
def test_cecs_module_is_self_attention_over_the_prototypes_and_one_query(seed, present):
    rng = np.random.default_rng(seed)
    params, prototypes, queries = random_params(rng, "layernorm"), *rng.normal(size=(2, 6, WIDTH))
    ours = jax.jit(attention.similarity)(params, prototypes, queries, np.arange(6) < present)
    for query, column in zip(queries, ours.T, strict=True):
        together = np.stack([*prototypes[:present], query])
        weights = np.stack(
            [softmax(row) for row in together @ params["query"] @ (together @ params["key"]).T / WIDTH**0.5]
        )
        summed = together + weights @ together @ params["value"] @ params["output"] + params["output_bias"]
        normed = (summed - summed.mean(1, keepdims=True)) / np.sqrt(summed.var(1, keepdims=True) + 1e-5)
        *refined, refined_query = normed * params["norm_scale"] + params["norm_bias"]
        np.testing.assert_allclose(column[:present], [cos(one, refined_query) for one in refined], atol=1e-4)


def test_an_episode_without_rotation_is_a_plain_one():
    rng = np.random.default_rng(0)
    params, knowledge = random_params(rng, "layernorm"), rng.normal(size=(BASE, WIDTH))
    support, query = rng.normal(size=(2, WAYS, SHOTS, WIDTH)), rng.normal(size=(2, WAYS, QUERIES, WIDTH))
    episode = Episode(np.arange(WAYS), support, query)
    loss = cecplus_jax.pirl_loss({"params": params}, episode, knowledge, top_k=99, rotation=False, global_weight=0.0)
    expected = paper_task_loss(params, knowledge, "layernorm", support[0].mean(1), dict(enumerate(query[0])), 99)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_calibration_moves_only_new_prototypes_and_towards_the_nearest_base_class():
    moved = calibration.towards_base(np.float32([[2, 0, 0], [0, -2, 0], [3, 0, 4]]), 2, 0.5)
    np.testing.assert_allclose(moved, [[2, 0, 0], [0, -2, 0], 5 * np.array([0.8, 0, 0.4]) / 0.8**0.5], atol=1e-3)
