"""CEC's adaption module (Zhang et al., 2021): self-attention over the prototypes and one query.

Every query gives every prototype another refinement. Those are never formed. A refined prototype is
`own + share * (query's value - others)` before its LayerNorm, so its cosine follows from products of those vectors.
The parameters are those of KRRM's `layernorm` form.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cecplus_jax.krrm import Params, Vectors
from cil_jax.parts.geometry import EXACT, normalise

Pairs = Float[Array, "classes n"]


def similarity(params: Params, prototypes: Vectors, queries: Vectors, present: Bool[Array, "classes"]) -> Pairs:
    """The cosine between each prototype and each query, after both have attended to that query and all `present`."""
    scale, bias, width = params["norm_scale"], params["norm_bias"], queries.shape[1]
    both = jnp.concatenate([prototypes, queries])
    (asks, query_asks), (keys, query_keys), (values, query_values) = (
        jnp.split(part, [len(prototypes)])
        for part in (
            both @ params["query"] / width**0.5,
            both @ params["key"],
            _centred(both @ (params["value"] @ params["output"])),
        )
    )
    others, total = _attend(asks @ keys.T, values, present)
    share = jax.nn.sigmoid(asks @ query_keys.T - total)
    own = _centred(prototypes + params["output_bias"]) + others

    seen, total = _attend(query_asks @ keys.T, values, present)
    itself = jax.nn.sigmoid((query_asks * query_keys).sum(1, keepdims=True) - total)
    summed = queries + params["output_bias"] + seen + itself * (query_values - seen)
    refined = normalise(jax.nn.standardize(summed, epsilon=1e-5) * scale + bias)

    def dot(vectors: Vectors) -> Pairs:
        return _pairs(own, vectors) + share * ((query_values * vectors).sum(1) - _pairs(others, vectors))

    def square(weights: Array | float) -> Pairs:
        def rows(left: Vectors, right: Vectors) -> Array:
            return (left * weights * right).sum(1, keepdims=True)

        linear = _pairs(own * weights, query_values) - rows(own, others)
        quadratic = rows(others, others) + rows(query_values, query_values).T
        return rows(own, own) + share * (2 * linear + share * (quadratic - 2 * _pairs(others * weights, query_values)))

    inverse = jax.lax.rsqrt(square(1.0).clip(0) / width + 1e-5)
    lengths = inverse * (inverse * square(scale**2) + 2 * dot((scale * bias)[None])) + bias @ bias
    return (inverse * dot(scale * refined) + refined @ bias) * jax.lax.rsqrt(lengths.clip(1e-12))


def _attend(logits: Array, values: Vectors, present: Bool[Array, "classes"]) -> tuple[Vectors, Float[Array, "n 1"]]:
    """The attention's result over the prototypes alone, and the log of its denominator."""
    logits = jnp.where(present, logits, -jnp.inf)
    most = jax.lax.stop_gradient(logits.max(1, keepdims=True))
    weights = jnp.exp(logits - most)
    total = weights @ jnp.ones((len(values), 1))  # See `krrm.relation`.
    return (weights / total) @ values, most + jnp.log(total)


def _pairs(left: Vectors, right: Vectors) -> Pairs:
    return jnp.matmul(left, right.T, precision=EXACT)


def _centred(vectors: Vectors) -> Vectors:
    return vectors - vectors.mean(1, keepdims=True)
