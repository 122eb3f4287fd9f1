"""LUCIR's options and terms (Hou et al., 2019), which every setting uses."""

from cil_jax.core.options import option, options
from cil_jax.parts.terms import Term, cross_entropy, growing_drift, ranking, term


@options("lucir")
class LucirOptions:
    """For `lucir` and `ncm`. `podnet` reads the first."""

    feature_weight: float = option(5.0, "The weight of the features' loss, before its factor sqrt(old / new)")
    margin: float = option(0.5, "By how much an exemplar's cosine must lead the new classes'", high=2)


def lucir_terms(options: LucirOptions) -> list[Term]:
    """Eq. 9."""
    return [term(cross_entropy), term(growing_drift, options.feature_weight), term(ranking, margin=options.margin)]
