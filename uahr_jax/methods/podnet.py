"""PODNet: distillation of pooled maps and of features, with several proxies for each class.

Douillard et al. (2020), with binary cross-entropy in place of the NCA loss, which allows one label only. The features'
loss, its weight and the held old columns are LUCIR's. There is no balanced finetuning, and the network keeps the ReLU
at the end of each group: the maps are read before it. The defaults are those of the PODNet in UAHR's repository.
"""

from cil_jax.core.options import option, options
from cil_jax.parts import CosineHead, Method, Setup, cross_entropy, rehearsal, term
from cil_jax.parts.lucir import LucirOptions
from cil_jax.parts.podnet import imprint_clusters, spatial, train_on_maps
from cil_jax.parts.terms import Term, growing_drift


@options("podnet")
class PodnetOptions:
    """For `podnet`. Douillard et al. take a weight of 3 and ten proxies."""

    form: str = option("uahr", "`douillard` imprints new proxies, and grows the weight", choices=("uahr", "douillard"))
    spatial_weight: float = option(2.0, "The pooled maps' weight. `douillard` multiplies it by sqrt(seen / new)")
    proxies: int = option(2, "Weight vectors for each class", low=1, high=256)


def podnet(options: PodnetOptions, setup: Setup) -> Method:
    """LUCIR's distillation of features, and that of maps in place of its ranking."""
    setup.encoder.require_resnet("podnet")
    feature_weight, is_douillards = setup.options(LucirOptions, margin=0.0).feature_weight, options.form == "douillard"

    def terms(growth: float) -> list[Term]:
        spatial_weight = options.spatial_weight * (growth if is_douillards else 1)
        return [term(cross_entropy), term(growing_drift, feature_weight), term(spatial, spatial_weight)]

    head, imprint = CosineHead(proxies=options.proxies), imprint_clusters if is_douillards else None
    return rehearsal(setup, head=head, imprint=imprint, hold_old=True, train=train_on_maps(terms))
