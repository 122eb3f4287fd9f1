"""The knowledge-guided relation refinement module (CEC+, Eq. 3-5).

`query`, `key`, `value` and `output` are the paper's linear maps 1 to 4. There are far fewer rows of knowledge than
vectors to refine, so products of matrices are taken on the knowledge's side first.
"""

from collections.abc import Sequence
from itertools import accumulate

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.errors import require_known

Params = dict[str, Array]
Vectors = Float[Array, "n d"]
Knowledge = Float[Array, "known d"]

FORMS = ("paper", "layernorm")


class KRRM(nn.Module):
    """Refines each vector by attention over the knowledge (CEC+, Eq. 3-5). At first the knowledge adds nothing.

    Attributes:
        form: `paper` is Eq. 5, and `layernorm` is CEC's block. See `krrm.refine`.

    Example:
        >>> variables = KRRM().init(key, vectors, knowledge)  # [n, d] and [known, d]
        >>> refined = KRRM().apply(variables, vectors, knowledge)  # [n, d]
    """

    form: str = "layernorm"

    @nn.compact
    def __call__(self, vectors: Vectors, knowledge: Knowledge) -> Vectors:
        def first_value(key: PRNGKeyArray, name: str) -> Array:
            return init(key, vectors.shape[-1], self.form)[name]

        names = ["query", "key", "value", "output", "output_bias"]
        names += ["norm_scale", "norm_bias"] if self.form == "layernorm" else []
        return refine({name: self.param(name, first_value, name) for name in names}, vectors, knowledge, self.form)


def init(key: PRNGKeyArray, width: int, form: str) -> Params:
    """Weights under which the knowledge adds nothing yet, because a random output map loses accuracy."""
    require_known("form", form, FORMS)
    query, keys, value = jax.random.normal(key, (3, width, width)) / width**0.5
    zeros = jnp.zeros((width, width))
    params = {"query": query, "key": keys, "output_bias": jnp.zeros(width)}
    if form == "paper":
        return params | {"value": zeros, "output": jnp.eye(width)}
    return params | {"value": value, "output": zeros, "norm_scale": jnp.ones(width), "norm_bias": jnp.zeros(width)}


def relation(params: Params, vectors: Vectors, knowledge: Knowledge) -> Float[Array, "n known"]:
    """Each vector's attention over the knowledge (Eq. 3)."""
    keys = jnp.einsum("ke,de->kd", knowledge @ params["key"], params["query"]) / vectors.shape[-1] ** 0.5
    logits = vectors @ keys.T
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # A softmax whose sum is a matrix product: XLA:CPU fuses `jax.nn.softmax` on rows this short into a slow kernel.
    return weights / (weights @ jnp.ones((len(keys), 1)))


def refine(params: Params, vectors: Vectors, knowledge: Knowledge, form: str) -> Vectors:
    """Add the weighted knowledge (Eq. 4) to each vector (Eq. 5). No vector affects another.

    `paper` is `output(vector + weighted)`. `layernorm` is CEC's block, `LayerNorm(vector + output(weighted))`,
    centred for the cosine that follows.
    """
    require_known("form", form, FORMS)
    # The output map is linear, so it can go onto the knowledge before the attention weights it.
    weighted = relation(params, vectors, knowledge) @ (knowledge @ params["value"] @ params["output"])
    if form == "paper":
        return vectors @ params["output"] + weighted + params["output_bias"]
    summed = vectors + weighted + params["output_bias"]
    normed = jax.nn.standardize(summed, epsilon=1e-5) * params["norm_scale"] + params["norm_bias"]
    return normed - normed.mean(-1, keepdims=True)


def refine_together(params: Params, parts: Sequence[Vectors], knowledge: Knowledge, form: str) -> list[Vectors]:
    """`refine` for several arrays, in one pass so that they share the products on the knowledge's side."""
    refined = refine(params, jnp.concatenate(parts), knowledge, form)
    return jnp.split(refined, list(accumulate(part.shape[0] for part in parts[:-1])))  # An export has no `len`.
