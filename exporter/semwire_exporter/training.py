"""The training loop."""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from semwire.errors import InputError
from semwire_exporter.checkpoint import Checkpoint, DataFacts, read_checkpoint, write_checkpoint
from semwire_exporter.config import Config
from semwire_exporter.examples import Example, Examples
from semwire_exporter.gat import SpectrumEmbedding, gat_layers, joint_features, run_layers


class Network(nn.Module):
    def __init__(self, config: Config, data: DataFacts) -> None:
        super().__init__()
        size = config.model
        self.embedding = SpectrumEmbedding(len(data.channels), size.embedding)
        inputs = len(data.image_scale) + size.embedding
        self.layers = nn.ModuleList(gat_layers(inputs, len(data.classes), size.layers, size.channels, size.heads))

    def forward(self, example: Example) -> tuple[Tensor, Tensor]:
        """The logits and labels of an example's labelled pixels."""
        device = next(self.parameters()).device
        pixels, points, edges, lengths, labels = (torch.as_tensor(a, device=device) for a in vars(example).values())
        logits = run_layers(self.layers, joint_features(pixels, self.embedding(points)), edges, lengths)
        return logits[: len(labels)][labels >= 0], labels[labels >= 0]


def train(config: Config, folder: Path, out: Path, resume: bool = False) -> Checkpoint:
    """Train on maps in `folder`, saving to `out` at each validation. A resumed run repeats an unbroken one."""
    if out.exists() and not resume:
        raise InputError("bad_value", f"{out} exists; add --resume to go on with it, or choose another --out")
    schedule, examples = config.training, Examples(config, folder)
    torch.manual_seed(config.seed)
    network = Network(config, examples.facts).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(network.parameters(), schedule.learning_rate, weight_decay=0.01)
    state = Checkpoint(
        config=config, data=examples.facts, step=0, weights={}, optimizer={}, best_error=2.0, best_weights={}
    )
    if resume:
        state = read_checkpoint(out)
        if (state.config.model, state.config.graph, state.data) != (
            config.model,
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
        warm, cooled = min(1, (step + 1) / 50), (1 + math.cos(math.pi * step / schedule.steps)) / 2
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * warm * cooled
        logits, labels = map(torch.cat, zip(*(network(examples.draw(rng)) for _ in range(schedule.crops)), strict=True))
        loss = nn.functional.cross_entropy(logits, labels, reduction="sum") / max(len(labels), 1)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
        if (step + 1) % schedule.validate_every == 0 or step + 1 == schedule.steps:
            error, weights = _error(network, validation), copy.deepcopy(network.state_dict())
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
    return state


@torch.no_grad()
def _error(network: Network, examples: list[Example]) -> float:
    wrong = torch.cat([logits.argmax(dim=1) != labels for logits, labels in map(network, examples)])
    if not len(wrong):
        raise InputError("bad_file", "the held-out part of the maps has no labelled pixel; raise training.held_out")
    return float(wrong.float().mean())
