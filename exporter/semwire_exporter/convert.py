"""From a checkpoint to a bundle."""

from os import PathLike
from pathlib import Path

from semwire_exporter import gain
from semwire_exporter.checkpoint import read_checkpoint
from semwire_exporter.classfree import episodes
from semwire_exporter.classfree.convert import convert_class_free
from semwire_exporter.gat import examples
from semwire_exporter.gat.convert import convert_gat
from semwire_exporter.sources import describe_sources


def convert_checkpoint(checkpoint: str | PathLike[str], out: str | PathLike[str]) -> float:
    """Write the best weights of a training run as a bundle; returns its largest difference from torch."""
    saved = read_checkpoint(Path(checkpoint))
    config, data, trained_on = saved.config, saved.data, describe_sources(saved.config)
    if config.model.type == "gain":
        gain_network = gain.Network()
        gain_network.load_state_dict(saved.best_weights)
        return gain.convert_gain(gain_network, Path(out), config.name, trained_on)
    if data is None:
        class_free = episodes.Network()
        class_free.load_state_dict(saved.best_weights)
        return convert_class_free(class_free, Path(out), config.name, config.graph, trained_on)
    network = examples.Network(config, data)
    network.load_state_dict(saved.best_weights)
    return convert_gat(
        list(network.layers),
        network.embedding,
        out,
        name=config.name,
        graph=config.graph,
        trained_on=trained_on,
        **dict(data),
    )
