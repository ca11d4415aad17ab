"""The training loop, in one process or in several under torchrun."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.utils.data import DataLoader

from histoquorum.errors import InputError
from histoquorum.features.devices import SMALLER_NETWORK, BatchLimit, needing_memory
from histoquorum.networks.building import NormalisedNetwork
from histoquorum.networks.hardware import Hardware
from histoquorum.networks.learning.validation import pixel_loss
from histoquorum.networks.recipe import TrainingRecipe

_MOMENTUM = 0.9
_GPU_LOADERS = 4


class Samples(Protocol):
    """An endless series of (pixels, target)."""

    epoch: NDArray[np.int64]

    def __getitem__(self, number: int, /) -> tuple[NDArray[np.uint8], NDArray[Any]]: ...


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    progress: float = 0.0  # from 0 to 1
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # since they were last taken


class Trainer:
    def __init__(
        self,
        model: NormalisedNetwork,
        crops: Samples,
        recipe: TrainingRecipe,
        hardware: Hardware,
        seed: int,
        loss: Callable[[Tensor, Tensor], Tensor] = pixel_loss,
    ) -> None:
        with needing_memory(SMALLER_NETWORK):
            self.model, self.crops, self.recipe = model.to(hardware.device), crops, recipe
        self.hardware, self.seed, self.loss = hardware, seed, loss
        self.limit = BatchLimit(SMALLER_NETWORK)
        self.position = Position()
        shared = distributed.is_initialized()
        self.rank = distributed.get_rank() if shared else 0
        self.processes = distributed.get_world_size() if shared else 1
        self.batch = recipe.batch_size * self.processes
        self.total_steps = recipe.steps_for(len(crops.epoch), self.processes)

        settings: dict[str, Any] = {"weight_decay": recipe.weight_decay, "fused": True}
        groups = getattr(model.network, "parameter_groups", model.parameters)()
        self.optimiser: torch.optim.Optimizer = (
            torch.optim.SGD(groups, momentum=_MOMENTUM, **settings)
            if recipe.optimiser == "sgd"
            else torch.optim.AdamW(groups, **settings)
        )
        if recipe.optimiser == "sgd":
            # Fused SGD fills these in its first step, and leaves garbage if the scaler skips that.
            for each in model.parameters():
                self.optimiser.state[each]["momentum_buffer"] = torch.zeros_like(each)
        self.scaler = torch.GradScaler(
            hardware.device.type, enabled=hardware.reduced is torch.float16
        )
        self._pending: list[Tensor] = []  # reading a loss would make the CPU wait for the GPU

    @property
    def epoch(self) -> float:
        return self.position.step * self.batch / len(self.crops.epoch)

    def steps(self, seconds: float | None = None) -> Iterator[Position]:
        """Train to the end of the schedule, pausing after each step.

        With `seconds`, the schedule is that long, pauses included, unless the recipe's own
        `epochs` are over sooner.
        """
        position = self.position
        parallel = torch.nn.parallel.DistributedDataParallel
        runner = parallel(self.model) if self.processes > 1 else self.model
        torch.backends.cudnn.benchmark = True  # every batch has the same shape
        started = time.perf_counter() - position.seconds
        batches = iter(self._loader())
        while position.progress < 1:
            with needing_memory(f"{SMALLER_NETWORK}, or lower --batch-size"):
                self._step(runner, *next(batches))
            position.step += 1
            position.seconds = time.perf_counter() - started
            if seconds and self.processes > 1:  # all must stop at the same step
                clock = torch.tensor(position.seconds, device=self.hardware.device)
                distributed.broadcast(clock, 0)
                position.seconds = clock.item()
            by_time = position.seconds / seconds if seconds else 0
            by_steps = position.step / self.total_steps if self.recipe.epochs or not seconds else 0
            position.progress = min(max(by_time, by_steps), 1)
            yield position

    def take_loss(self) -> float:
        """The mean loss since the last call."""
        self._collect_losses()
        losses, self.position.losses = self.position.losses, []
        return float(np.mean(losses))

    def state(self) -> dict[str, Any]:
        self._collect_losses()
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"position": vars(self.position)}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.position = Position(**state["position"])

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimiser": self.optimiser, "scaler": self.scaler}

    def _collect_losses(self) -> None:
        if self._pending:
            self.position.losses += torch.stack(self._pending).tolist()
            self._pending.clear()
        if not np.isfinite(self.position.losses).all():
            raise InputError("Training diverged: the loss is not finite. Lower --learning-rate.")

    def _loader(self) -> Any:
        size = self.recipe.batch_size
        firsts = itertools.count(self.position.step * self.batch + self.rank * size, self.batch)
        gpu = self.hardware.is_gpu
        return DataLoader(
            self.crops,  # type: ignore[arg-type]
            batch_sampler=(list(range(first, first + size)) for first in firsts),
            num_workers=_GPU_LOADERS * gpu,  # on a CPU, loaders would take the network's cores
            pin_memory=gpu,
        )

    def _step(self, runner: torch.nn.Module, pixels: Tensor, target: Tensor) -> None:
        # Seeded by the step, so that dropout after a resume is what it would have been.
        entropy = np.random.SeedSequence([self.seed, self.position.step, self.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.rate_at(self.position.progress) * group.get("share", 1)
        pixels, target = (t.to(self.hardware.device, non_blocking=True) for t in (pixels, target))
        runner.train()

        def descend(parts: list[slice]) -> Tensor:
            self.optimiser.zero_grad()
            losses = [self._add_gradients(runner, pixels, target, part) for part in parts]
            return torch.stack(losses).sum()

        # Processes share their gradients as they go, so one of them cannot start again alone.
        alone = self.processes == 1
        loss = self.limit.run(descend, len(pixels)) if alone else descend([slice(None)])
        if self.rank == 0:
            self._pending.append(loss)
        if self.recipe.gradient_limit:
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.gradient_limit)
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def _add_gradients(
        self, runner: torch.nn.Module, pixels: Tensor, target: Tensor, part: slice
    ) -> Tensor:
        """Those of a part of the batch. Returns its share of the batch's loss."""
        with self.hardware.autocast():
            outputs = runner(pixels[part])
        main, *auxiliary = outputs if isinstance(outputs, tuple) else [outputs]
        share = len(main) / len(pixels)
        loss = total = self.loss(main, target[part])
        for logits in auxiliary:
            total = total + self.recipe.auxiliary_weight * self.loss(logits, target[part])
        self.scaler.scale(share * total).backward()
        return share * loss.detach()
