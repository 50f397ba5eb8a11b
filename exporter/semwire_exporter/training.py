"""The training loop."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from semwire.errors import InputError
from semwire_exporter.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from semwire_exporter.classfree.examples import Plays
from semwire_exporter.config import Config
from semwire_exporter.gain import Probes
from semwire_exporter.gat.examples import Examples
from semwire_exporter.regions.task import RegionTask
from semwire_exporter.task import Task, training_device
from semwire_exporter.unet.edges import EdgeTask
from semwire_exporter.unet.patches import PatchTask

_TASKS: dict[str, Callable[[Config, Path], Task]] = {
    "gat": Examples,
    "class-free": Plays,
    "gain": Probes,
    "unet": PatchTask,
    "edges": EdgeTask,
    "regions": RegionTask,
}
_GIVING_CLASSES = ("gat", "unet", "edges")
# An error over this share of a guess's is no better than it.
_NEARLY = 0.95


def train(config: Config, folder: Path, out: Path, resume: bool = False, unet: Path | None = None) -> Checkpoint:
    """Train on maps in `folder`, saving to `out` at each validation. `unet` is a checkpoint to start from."""
    if out.exists() and not resume:
        raise InputError("bad_value", f"{out} exists; add --resume to go on with it, or choose another --out")
    schedule = config.training
    examples = _TASKS[config.model.type](config, folder)
    if unet:
        if not isinstance(examples, PatchTask):
            raise InputError("bad_value", f"--unet is for U-Nets, not for a {config.model.type} model")
        examples.start_from(read_checkpoint(unet))
    torch.manual_seed(config.seed)
    network = examples.network().to(training_device())
    optimizer = torch.optim.AdamW(network.parameters(), schedule.learning_rate, weight_decay=0.01)
    state = Checkpoint(
        config=config,
        data=examples.facts,
        step=0,
        weights={},
        optimizer={},
        best_error=2.0,
        best_weights={},
        samples=examples.samples(),
    )
    if resume:
        state = read_checkpoint(out)
        if (state.config.model, state.config.unet, state.config.graph, state.data) != (
            config.model,
            config.unet,
            config.graph,
            examples.facts,
        ):
            raise InputError("bad_value", f"{out} was trained with another model, graph or data; it cannot resume")
        network.load_state_dict(state.weights)
        optimizer.load_state_dict(state.optimizer)
    validation = examples.validation()
    progress = tqdm(range(state.step, schedule.steps), initial=state.step, total=schedule.steps, disable=None)
    for step in progress:
        rng = np.random.default_rng([config.seed, step])
        warm = min(1, (step + 1) / 50)
        cooled = (1 + math.cos(math.pi * step / schedule.steps)) / 2
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * warm * cooled
        logits, labels = map(torch.cat, zip(*map(network, examples.batch(step, schedule.crops, rng)), strict=True))
        loss = examples.loss(logits, labels) / max(len(labels), 1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
        if (step + 1) % schedule.validate_every == 0 or step + 1 == schedule.steps:
            error = _error(network, examples, validation)
            weights = copy.deepcopy(network.state_dict())
            news = {
                "config": config,
                "step": step + 1,
                "weights": weights,
                "optimizer": optimizer.state_dict(),
            }
            if error < state.best_error:
                news |= {"best_error": error, "best_weights": weights}
            state = state.model_copy(update=news)
            write_checkpoint(out, state)
            progress.write(f"step {step + 1}/{schedule.steps}: held-out error {error:.2%}, best {state.best_error:.2%}")
    if config.model.type in _GIVING_CLASSES:
        _warn_if_guessing(state.best_error, network, examples, validation)
    return state


@torch.no_grad()
def _warn_if_guessing(error: float, network: nn.Module, task: Task, examples: Sequence[object]) -> None:
    """A guess gives one class everywhere."""
    pairs = list(map(network.eval(), examples))
    guesses = []
    for label in range(pairs[0][0].shape[1]):
        for outputs, _ in pairs:
            outputs.zero_()
            outputs[:, label] = 1
        guesses.append(task.held_out_error(pairs))
    if error > _NEARLY * min(guesses):
        warnings.warn(
            f"the held-out error is {error:.1%}, and guessing one class everywhere gives {min(guesses):.1%}; "
            "check that the labels fit the images, or train for longer",
            stacklevel=3,
        )


@torch.no_grad()
def _error(network: nn.Module, task: Task, examples: Sequence[object]) -> float:
    network.eval()
    error = task.held_out_error(map(network, examples))
    network.train()
    return error
