"""PODNet: distillation of pooled maps and of features, with several proxies for each class.

Douillard et al. (2020), with the weights of LAMDA-CL/PyCIL and the schedule of `train`. The proxies train by
cross-entropy in place of the NCA loss, and start at their class's clusters. The head predicts, and there is no balanced
finetuning. The network keeps the ReLU at the end of each group, and the maps are read before it.
"""

from cil_jax.core.options import option, options
from cil_jax.parts import CosineHead, Method, Setup, cross_entropy, drift, rehearsal, term
from cil_jax.parts.podnet import imprint_clusters, spatial, train_on_maps
from cil_jax.parts.terms import Term


@options("podnet")
class PodnetOptions:
    """For `podnet`. Both weights are multiplied by sqrt(seen / new classes)."""

    spatial_weight: float = option(5.0, "The weight of the pooled maps' loss")
    flat_weight: float = option(1.0, "The weight of the features' loss")
    proxies: int = option(10, "Weight vectors for each class", low=1, high=256)


def podnet(options: PodnetOptions, setup: Setup) -> Method:
    """Old proxies are held."""
    setup.encoder.require_resnet("podnet")

    def terms(growth: float) -> list[Term]:
        flat_weight, spatial_weight = growth * options.flat_weight, growth * options.spatial_weight
        return [term(cross_entropy), term(drift, flat_weight), term(spatial, spatial_weight)]

    head = CosineHead(proxies=options.proxies)
    return rehearsal(setup, head=head, imprint=imprint_clusters, hold_old=True, train=train_on_maps(terms))
