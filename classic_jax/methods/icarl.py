"""iCaRL: distillation and herded exemplars, predicting the nearest mean of exemplars.

Rebuffi et al. (2017) as in LAMDA-CL/PyCIL, which has a softmax in place of the paper's sigmoids. Our ResNet's shortcuts
are projections where that one pads with zeros, and images are standardised by ImageNet's statistics.
"""

from cil_jax.core.options import option, options
from cil_jax.parts import Method, Setup, labels_and_teacher, nearest_mean, rehearsal, term


@options("icarl")
class IcarlOptions:
    """For `icarl`."""

    temperature: float = option(2.0, "Divides the logits in distillation", low=0.01)


def icarl(options: IcarlOptions, setup: Setup) -> Method:
    """The head only trains."""
    terms = [term(labels_and_teacher)]
    return rehearsal(setup, terms=terms, temperature=options.temperature, predictor=nearest_mean(setup))
