"""Giving each of several runs its own devices, within one program."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike

from cil_jax.core.types import PyTree
from cil_jax.devices import mesh

Stacked = bool | tuple[bool, ...]
"""Whether an argument has a first axis of runs, or is the same for all. A tuple says it of each leaf."""


class Placement(NamedTuple):
    """The devices in equal groups. Groups exchange nothing, and the devices of one share its runs' batches.

    Attributes:
        grid: The devices, on the axes `runs` and `data`.
        depth: The runs of each group. More than one are vectorised.
    """

    grid: Mesh | AbstractMesh
    depth: int

    @classmethod
    def of(cls, groups: int, depth: int = 1) -> "Placement":
        """All devices, in a number of groups that divides theirs."""
        return cls(mesh.grouped_mesh(groups), depth)

    @property
    def groups(self) -> int:
        """How many there are."""
        return self.grid.shape["runs"]

    @property
    def width(self) -> int:
        """The devices in a group."""
        return self.grid.shape["data"]

    @property
    def size(self) -> int:
        """The runs that advance at once. Each has a place, counted from 0."""
        return self.groups * self.depth

    def devices(self, place: int) -> range:
        """Those that work on the run in this place."""
        group = place // self.depth
        return range(group * self.width, (group + 1) * self.width)

    def sharding(self, *axes: str) -> NamedSharding:
        """An array's first axes split over these axes of the grid."""
        return NamedSharding(self.grid, PartitionSpec(*axes))

    def shape(self, leaves: Sequence[ArrayLike], stacked: bool = True) -> jax.ShapeDtypeStruct:
        """Of an array with room for any one of these in each place. Unless `stacked` they are equal, and held once."""
        largest, dtype = max(map(np.shape, leaves)), jnp.result_type(leaves[0])
        if not stacked:
            return jax.ShapeDtypeStruct(largest, dtype, sharding=self.sharding())
        return jax.ShapeDtypeStruct((self.size, *largest), dtype, sharding=self.sharding("runs"))

    def put(self, shape: jax.ShapeDtypeStruct, *leaves: Array) -> Array:
        """An array of that `shape`, from a leaf for each place. A short leaf is lengthened with zeros."""
        if shape.sharding == self.sharding():
            return mesh.replicate(leaves[0], shape.sharding)
        if jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key):
            data = [jax.random.key_data(leaf) for leaf in leaves]
            return jax.random.wrap_key_data(self.put(self.shape(data), *data))

        def share(index: tuple[slice, ...] | None) -> np.ndarray:
            places, *others = index or ()
            block = np.zeros((len(leaves[places]), *shape.shape[1:]), shape.dtype)
            for row, leaf in enumerate(leaves[places]):
                block[row : row + 1, *(slice(size) for size in np.shape(leaf))] = np.asarray(leaf)
            return block[:, *others]

        return jax.make_array_from_callback(shape.shape, shape.sharding, share)

    def map[Result](self, function: Callable[..., Result], *stacked: Stacked) -> Callable[..., Result]:
        """`function` of one run, applied in every place. Each of its results gets a first axis of places."""

        def mapped(*args: PyTree) -> Result:
            leaves, structure = jax.tree.flatten(args)
            flags: list[bool] = []
            for arg, flag in zip(args, stacked, strict=True):
                flags += flag if isinstance(flag, tuple) else [flag] * len(jax.tree.leaves(arg))

            def of_leaves(*leaves: Array) -> Result:
                return function(*jax.tree.unflatten(structure, leaves))

            def group(*leaves: Array) -> Result:
                if self.depth > 1:
                    return jax.vmap(of_leaves, [0 if flag else None for flag in flags])(*leaves)
                # Vectorising even one run would reshape every convolution.
                own = [leaf[0] if flag else leaf for leaf, flag in zip(leaves, flags, strict=True)]
                return jax.tree.map(lambda result: jnp.expand_dims(result, 0), of_leaves(*own))

            return jax.shard_map(
                group,
                mesh=self.grid,
                in_specs=tuple(PartitionSpec("runs") if flag else PartitionSpec() for flag in flags),
                out_specs=PartitionSpec("runs"),
                axis_names={"runs"} if self.width > 1 else {"runs", "data"},
                check_vma=False,
            )(*leaves)

        return mapped
