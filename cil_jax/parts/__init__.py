"""What methods are composed of."""

from cil_jax.parts.binding import bind
from cil_jax.parts.discriminant import fit_discriminant
from cil_jax.parts.geometry import class_sums, cosine, normalise
from cil_jax.parts.heads import CosineHead, LinearHead
from cil_jax.parts.losses import Columns
from cil_jax.parts.memory import at_random, by_class, herding
from cil_jax.parts.method import Method, Setup, Spec, Stage, State
from cil_jax.parts.nearest_mean import nearest_mean
from cil_jax.parts.optimisers import OptimiserOptions
from cil_jax.parts.prototypes import on_prototypes
from cil_jax.parts.rehearsal import Predictor, imprint_means, rehearsal
from cil_jax.parts.terms import Outputs, cross_entropy, distillation, drift, labels_and_teacher, ranking, term
from cil_jax.parts.trainer import Trainer
from cil_jax.parts.training import Objective, training_job

__all__ = [
    "Columns",
    "CosineHead",
    "LinearHead",
    "Method",
    "Objective",
    "OptimiserOptions",
    "Outputs",
    "Predictor",
    "Setup",
    "Spec",
    "Stage",
    "State",
    "Trainer",
    "at_random",
    "bind",
    "by_class",
    "class_sums",
    "cosine",
    "cross_entropy",
    "distillation",
    "drift",
    "fit_discriminant",
    "herding",
    "imprint_means",
    "labels_and_teacher",
    "nearest_mean",
    "normalise",
    "on_prototypes",
    "ranking",
    "rehearsal",
    "term",
    "training_job",
]
