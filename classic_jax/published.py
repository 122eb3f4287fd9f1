"""What PyCIL (Zhou et al., LAMDA-CL/PyCIL) scores with iCaRL."""

# By data set, first task, increment and class order. These are the nearest mean of exemplars, as our `icarl` predicts.
ACCURACY: dict[tuple[str, int, int, int | None], dict[str, tuple[float, ...]]] = {
    ("cifar100", 10, 10, 1993): {"PyCIL's iCaRL": (89.80, 79.10, 74.27, 68.75, 64.44, 60.77, 58.09)},
}
CAVEAT = (
    "PyCIL's scores are from a user's log of its exps/icarl.json (github.com/LAMDA-CL/PyCIL/issues/50), with a"
    " ResNet-32 and 2,000 exemplars. They are a like-for-like target only for classic/cifar100:icarl."
)
