"""The peers' side of each task."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import workload as sizes
from benchmarks.peers import losses
from benchmarks.peers.networks import Krrm, ResNet, cosine
from benchmarks.peers.tuned import Tuned
from benchmarks.peers.usual import Usual
from benchmarks.workload import Timed, Workload
from cil_jax.devices.allocator import keep_freed_memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_peak() -> int | None:
    """The most bytes that were in use on a GPU."""
    return torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else None


def prepare(name: str, task: str, workload: Workload) -> dict[str, Timed]:
    """The timed calls of a task."""
    if DEVICE.type == "cpu":
        keep_freed_memory()
    if task == "sweep":  # The peers run its variants one after another.
        return {}
    compiler, bfloat16 = "aot_eager" if workload.toy else "inductor", workload.precision != "float32"
    peer = Tuned(DEVICE, compiler, bfloat16) if name == "tuned" else Usual(DEVICE)
    if task == "frozen":
        return _frozen(name, peer, workload)
    tasks = _Tasks(peer, task, workload)
    if task.startswith("pretrain"):
        return {task: tasks.pretraining()}
    if task == "features":
        views = {"views": tasks.encoding(True, workload.batches)} if peer.caches else {}
        return {"features": tasks.encoding(False, workload.batches)} | views
    if task == "pirl":
        return tasks.pirl()
    if task == "uahr_features":
        return {"uahr_features": tasks.encoding(False, workload.small_batches), "herding": tasks.herding()}
    return {task: tasks.phase(first=task == "uahr_first_step")}


def _frozen(name: str, peer: Usual, workload: Workload) -> dict[str, Timed]:
    """Only the features are timed, so learning and predicting are the same work."""
    from benchmarks.peers import frozen

    folder = next(sizes.photo_folders(workload, name))
    encode = frozen.in_onnx_runtime(folder, name == "onnx_int8") if name.startswith("onnx") else frozen.in_pytorch(peer)
    paths = sorted(folder.glob("*/*.jpg"))
    return {"predict": _timed(lambda: frozen.features(encode, paths), len(paths))}


class _Tasks:
    def __init__(self, peer: Usual, task: str, workload: Workload) -> None:
        self.peer, self.workload, self.config = peer, workload, workload.config(task)
        self.images, self.labels = workload.images(task)
        self.network = peer.place(ResNet(self.config.model))
        self.random = np.random.default_rng(0)
        self.encode = torch.no_grad()(peer.compile(self._features, frozen=True))

    def pretraining(self) -> Timed:
        head, scale = self.peer.place(nn.Linear(self.network.width, sizes.BASE_CLASSES, False)), self.config.model.scale

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            return functional.cross_entropy(scale * cosine(self._features(images), head.weight), labels)

        batches = self._batches(self.config.train.batch_size, True)
        return self._training(loss, batches, [self.network, head], self.config.train, self.workload.steps)

    def encoding(self, augment: bool, count: int) -> Timed:
        self.network.eval()
        size = self.config.model.encode_batch_size
        batches = self._batches(size, augment)

        def turned(images: Tensor) -> Tensor:
            return images.rot90(1, (2, 3)).contiguous(memory_format=torch.channels_last) if augment else images

        return _timed(lambda: [self.encode(turned(x)) for x, _ in itertools.islice(batches, count)], count * size)

    def pirl(self) -> dict[str, Timed]:
        self.network.eval()
        pirl, width = self.config.pirl, self.network.width
        krrm, prototypes = Krrm(width).to(DEVICE), torch.rand(sizes.BASE_CLASSES, width, device=DEVICE)
        settings = {"shots": pirl.shots, "top_k": pirl.top_k, "scale": self.config.model.scale}
        ways, each, views = pirl.ways, pirl.shots + pirl.queries, pirl.views
        members = np.stack([np.flatnonzero(self.labels == label) for label in range(sizes.BASE_CLASSES)])

        def episodes() -> Iterator[np.ndarray]:
            while True:
                classes = self.random.choice(sizes.BASE_CLASSES, ways, replace=False)
                yield np.concatenate([self.random.choice(members[label], each, replace=False) for label in classes])

        def encoded() -> Iterator[tuple[Tensor, Tensor]]:
            for images, labels in self.peer.batches(self.images, self.labels, self.config.augment, True, episodes()):
                rotated = torch.empty_like(images)
                for source, target in zip(images.split(each), rotated.split(each), strict=True):
                    target.copy_(source.rot90(int(self.random.integers(1, 4)), (2, 3)))
                features = torch.stack([self.encode(images), self.encode(rotated)])
                yield features.unflatten(1, (ways, each)), labels[::each].contiguous()

        def loss(features: Tensor, classes: Tensor) -> Tensor:
            return losses.pirl_loss(krrm, features, classes, prototypes, settings)

        tests = torch.rand(min(len(self.labels), 10_000), width, device=DEVICE)
        scores = torch.no_grad()(lambda: cosine(krrm(tests, prototypes), krrm(prototypes, prototypes)).cpu())
        timed = {
            "episode": self._training(loss, encoded(), [krrm], pirl, self.workload.encoded_episodes),
            "scores": _timed(scores, len(tests)),
        }
        if not self.peer.caches:
            return timed
        table, rows = torch.rand(views, 4, len(self.labels), width, device=DEVICE), torch.tensor(members, device=DEVICE)

        def cached_loss() -> Tensor:
            classes = torch.rand(len(rows), device=DEVICE).topk(ways).indices
            chosen = rows[classes].gather(1, torch.rand(ways, rows.shape[1], device=DEVICE).topk(each).indices)
            turns = torch.randint(1, 4, (ways, 1), device=DEVICE) * torch.arange(2, device=DEVICE)[:, None, None]
            return loss(table[torch.randint(views, (2, ways, each), device=DEVICE), turns, chosen], classes)

        cached = self._training(cached_loss, itertools.repeat(()), [krrm], pirl, self.workload.episodes)
        return timed | {"cached_episode": cached}

    def phase(self, first: bool) -> Timed:
        head, options = self.peer.place(nn.Linear(self.network.width, sizes.COLUMNS)), self.config.uahr
        teacher, teacher_head = (copy.deepcopy(module).eval().requires_grad_(False) for module in (self.network, head))
        arrival = torch.tensor(sizes.arrival(first), device=DEVICE)
        earlier = arrival == torch.arange(sizes.PHASE, device=DEVICE)[:, None]
        temperature, margin, sigma, new = self.config.train.temperature, options.margin, options.sigma, self._new()

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            features, members = self._features(images), labels == new
            targets = functional.one_hot(labels, sizes.COLUMNS).float()
            if not first:
                with self.peer.precision():
                    known = teacher(images)
                taught = losses.aligned((teacher_head(known) / temperature).sigmoid(), known, members, earlier, margin)
                targets = torch.where(earlier.any(0), taught, targets)
            return losses.uahr_loss(head(features) / temperature, features, targets, members, arrival >= 0, sigma)

        batches = self._batches(self.config.train.batch_size, True)
        return self._training(loss, batches, [self.network, head], self.config.train, self.workload.small_steps)

    def herding(self) -> Timed:
        features = torch.rand(len(self.labels), self.network.width, device=DEVICE)
        members = torch.tensor(self.labels, device=DEVICE) == self._new()
        return _timed(lambda: losses.herd(features, members, self.config.memory.per_class).cpu(), 1)

    def _new(self) -> Tensor:
        return sizes.OLD_COLUMNS + torch.arange(sizes.NEW_COLUMNS, device=DEVICE)[:, None]

    def _features(self, images: Tensor) -> Tensor:
        with self.peer.precision():
            return self.network(images)

    def _batches(self, size: int, augment: bool) -> Iterator[tuple[Tensor, Tensor]]:
        rows = (self.random.integers(len(self.labels), size=size) for _ in itertools.count())
        return self.peer.batches(self.images, self.labels, self.config.augment, augment, rows)

    def _training(
        self, loss: Callable[..., Tensor], batches: Iterable[Any], modules: list[nn.Module], sgd: ConfigDict, steps: int
    ) -> Timed:
        parameters = [parameter for module in modules for parameter in module.parameters()]
        settings = {"momentum": sgd.momentum, "weight_decay": sgd.weight_decay, "nesterov": sgd.nesterov}
        optimiser = torch.optim.SGD(parameters, sgd.learning_rate, **settings, **self.peer.optimiser)
        compiled = self.peer.compile(loss)

        def train() -> None:
            for batch in itertools.islice(batches, steps):
                compiled(*batch).backward()
                optimiser.step()
                optimiser.zero_grad()

        return _timed(train, steps)


def _timed(work: Callable[[], Any], units: int) -> Timed:
    def call() -> None:
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    return Timed(call, units)
