"""A function that takes the name of a form refuses any other name."""

import jax
import jax.numpy as jnp
import pytest

from cecplus_jax import krrm
from cecplus_jax.pirl import PirlLoss
from uahr_jax import hda
from uahr_jax.uahr import total_loss

KEY, ONES = jax.random.key(0), jnp.ones((2, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda: krrm.init(KEY, 2, "Paper"),
        lambda: krrm.refine(krrm.init(KEY, 2, "layernorm"), ONES, ONES, "Paper"),
        lambda: PirlLoss("paper", "Attention"),
        lambda: hda.align(ONES, ONES > 0, jnp.zeros(2, int), ONES[0] > 0, 0.1, "Released"),
        lambda: total_loss(None, form="Paper"),
        lambda: krrm.KRRM("Paper").init(KEY, ONES, ONES),
    ],
)
def test_a_mistyped_form_is_an_error(call):
    with pytest.raises(ValueError, match=r"unknown .*; did you mean"):
        call()
