"""The losses and herding, without Python loops over samples or classes. Both peers use these."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.networks import Krrm, cosine


def pirl_loss(krrm: Krrm, features: Tensor, classes: Tensor, prototypes: Tensor, config: dict) -> Tensor:
    """CEC+'s Eq. 7. `features` is [upright and rotated, ways, shots + queries, width]."""
    ways, shots = len(classes), config["shots"]
    local, queries = features[:, :, :shots].mean(2).flatten(0, 1), features[:, :, shots:].flatten(0, 2)
    weights, upright = prototypes.index_copy(0, classes, local[:ways]), len(queries) // 2
    parts = (queries, local, weights)
    new_queries, new_local, new_weights = krrm(torch.cat(parts), prototypes).split([len(part) for part in parts])

    def hard_concepts(mined: Tensor, refined: Tensor, labels: Tensor) -> Tensor:
        hardest = mined.scatter(1, labels[:, None], torch.inf).topk(config["top_k"]).indices
        return functional.cross_entropy(config["scale"] * refined.gather(1, hardest).float(), torch.zeros_like(labels))

    labels = torch.arange(len(queries), device=classes.device) // (upright // ways)
    local_loss = hard_concepts(cosine(queries, local), cosine(new_queries, new_local), labels)
    mined, refined = cosine(queries[:upright], weights), cosine(new_queries[:upright], new_weights)
    return 2 * local_loss + hard_concepts(mined, refined, classes[labels[:upright]])


def aligned(taught: Tensor, features: Tensor, members: Tensor, earlier: Tensor, margin: float) -> Tensor:
    """UAHR's released search for parents, and its margins. `members` is [new, n] and `earlier` [phases, columns]."""
    sizes = members.sum(1, keepdim=True)
    best, nominees = torch.where(earlier, (members.float() @ taught / sizes.clamp(min=1))[:, None], -1).max(2)
    voters = members[:, None] & (taught.T[nominees] > 0.5)
    nominated = (best > 0.5) & (2 * voters.sum(2) >= sizes)
    voters = voters & nominated[..., None]
    gaps = (_spread(features, voters) - _spread(features, members)[:, None]).abs() * (voters.sum(2) != sizes)
    parents = torch.where(nominated, nominees, -1).gather(1, gaps.argmin(1, keepdim=True))

    columns = torch.arange(taught.shape[1], device=taught.device)
    is_parent = (members[..., None] & (parents[..., None] == columns)).any(0)
    others = members.any(0)[:, None] & earlier.any(0) & ~is_parent
    is_rival = others & (torch.where(others, taught, -1).argmax(1, keepdim=True) == columns)
    return taught + margin * (is_parent & (taught < 0.5)) - margin * (is_rival & (taught > 0.5))


def uahr_loss(logits: Tensor, features: Tensor, targets: Tensor, members: Tensor, seen: Tensor, sigma: float) -> Tensor:
    """The released total loss, on logits that are already divided by the temperature."""
    entropies = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    entropy = (entropies * seen).sum() / (len(logits) * seen.sum())
    present = members.any(1)
    centres = members.float() @ features / members.sum(1, keepdim=True).clamp(min=1)
    pairs = present[:, None] & present & ~torch.eye(len(members), dtype=torch.bool, device=logits.device)
    nearest = torch.where(pairs, (centres[:, None] - centres).square().mean(2), 1e9).amin(1)
    extension = (-nearest / (2 * sigma**2)).exp().sum() / present.sum().clamp(min=1)
    return entropy + (entropy / (10 * extension + 1)).detach() * extension


def herd(features: Tensor, members: Tensor, count: int) -> Tensor:
    """iCaRL's herding for all new classes at once."""
    features = functional.normalize(features)
    means = members.float() @ features / members.sum(1, keepdim=True)
    wanted, free, picked = means, members, []
    for _ in range(count):
        picked.append(torch.where(free, wanted @ features.T, -torch.inf).argmax(1))
        wanted, free = wanted + means - features[picked[-1]], free.scatter(1, picked[-1][:, None], False)
    return torch.stack(picked, 1)


def _spread(features: Tensor, groups: Tensor) -> Tensor:
    weights, centred = groups.float(), features - features.mean(0)
    counts = weights.sum(-1, keepdim=True)
    variance = (weights @ centred.square() - (weights @ centred).square() / counts.clamp(min=1)) / (counts - 1).clamp(
        min=1
    )
    return (variance.clamp(min=0) * (counts > 1)).sqrt().mean(-1)
