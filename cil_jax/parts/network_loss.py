"""The loss of an encoder and a head, against the labels and against the network of the stage before."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from cil_jax.core.job import Metrics
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.heads import Head, HeadParams, with_columns
from cil_jax.parts.losses import Columns, Probabilities
from cil_jax.parts.softening import Softening
from cil_jax.parts.terms import Outputs, Term
from cil_jax.parts.training import LossResult

Retarget = Callable[[Outputs, PyTree, Batch], tuple[Probabilities, PyTree]]
"""`(outputs, stats, batch) -> (the teacher's targets, stats)`. It is pure, and a pytree: see `bind`."""


@struct.dataclass
class NetworkLoss:
    """The sum of some terms. `params` has `encoder` and `head`, and `stats` has `encoder`.

    Attributes:
        teacher: The `encoder` and `head` of the stage before, or None.
        retarget: Changes the teacher's targets before the terms see them.
        hold_old: The old columns keep the teacher's weights.
        maps: Give the terms a ResNet's maps.
        revised: The old columns of which the stage brings more images.
        implied: All the columns that each label stands for.
    """

    encoder: Encoder = struct.field(pytree_node=False)
    head: Head = struct.field(pytree_node=False)
    exclusive: bool = struct.field(pytree_node=False)
    terms: tuple[Term, ...]
    columns: Columns
    temperature: float = 1.0
    softening: Softening = struct.field(default_factory=Softening)
    teacher: PyTree = None
    retarget: Retarget | None = None
    hold_old: bool = struct.field(pytree_node=False, default=False)
    maps: bool = struct.field(pytree_node=False, default=False)
    revised: Bool[Array, "classes"] | None = None
    implied: Bool[Array, "classes classes"] | None = None

    def __call__(self, params: PyTree, stats: PyTree, batch: Batch) -> LossResult:
        batch, targets = self.softening(batch, self.label_sets(batch.labels), self.columns.seen)
        if self.maps:
            variables = {"params": params["encoder"], **stats["encoder"]}
            features, maps, encoder_stats = self.encoder.with_maps(variables, batch.images, train=True)
        else:
            features, encoder_stats = self.encoder.training_features(params["encoder"], stats["encoder"], batch)
            maps = ()
        stats, head = stats | {"encoder": encoder_stats}, self.head_in_use(params["head"])
        outputs = Outputs(features, self.head(head, features), batch.labels, targets, self.columns, head=head)
        outputs = outputs._replace(temperature=self.temperature, exclusive=self.exclusive, maps=maps, key=batch.key)
        if self.teacher:
            outputs = self._with_teacher(outputs, batch)
        if self.retarget:
            teacher_targets, stats = self.retarget(outputs, stats, batch)
            outputs = outputs._replace(teacher_targets=teacher_targets)

        total = jnp.float32(0)
        metrics: Metrics = {}
        for term in self.terms:
            value, figures = term(outputs)
            total += value
            metrics |= {name: jnp.asarray(figure, jnp.float32) for name, figure in figures.items()}
        return total, (stats, metrics)

    def label_sets(self, labels: Int[Array, "n"]) -> Probabilities:
        """1 for each label, and for whatever it implies."""
        if self.implied is None:
            return jax.nn.one_hot(labels, len(self.columns.arrival))
        return self.implied[labels].astype(jnp.float32)

    def head_in_use(self, head: HeadParams) -> HeadParams:
        """The head, with any columns that are held."""
        if not (self.hold_old and self.teacher):
            return head
        return with_columns(head, self.teacher["head"]["kernel"], self.columns.old)

    def _with_teacher(self, outputs: Outputs, batch: Batch) -> Outputs:
        """The teacher's pass over the same augmented images."""
        if self.maps:
            features, maps, _ = self.encoder.with_maps(self.teacher["encoder"], batch.images, train=False)
        else:
            features, maps = self.encoder.features(self.teacher["encoder"], batch.images), ()
        logits = self.head(self.teacher["head"], features)
        if self.exclusive:
            targets = jax.nn.softmax(logits / self.temperature, where=self.columns.old)
        else:
            targets = jax.nn.sigmoid(logits / self.temperature)
            if self.revised is not None:  # A label that is given again outranks what the teacher makes of it.
                targets = jnp.maximum(targets, outputs.targets * self.revised)
        return outputs._replace(
            teacher_features=features, teacher_logits=logits, teacher_targets=targets, teacher_maps=maps
        )
