"""From a checkpoint to a bundle."""

from os import PathLike
from pathlib import Path

from semwire.errors import InputError
from semwire_exporter import gain
from semwire_exporter.checkpoint import Checkpoint, read_checkpoint
from semwire_exporter.classfree.convert import convert_class_free
from semwire_exporter.classfree.examples import ClassFreeNetwork
from semwire_exporter.gat import examples
from semwire_exporter.gat.convert import convert_gat
from semwire_exporter.onnx_files import class_entries
from semwire_exporter.regions import task as regions
from semwire_exporter.sources import describe_sources
from semwire_exporter.unet.arrangement import Arrangement
from semwire_exporter.unet.convert import Converted, convert_arrangement


def convert_checkpoint(
    checkpoint: str | PathLike[str], out: str | PathLike[str], precision: str = "float32"
) -> Converted:
    """Write the best weights of a training run as a bundle, checked against torch."""
    saved = read_checkpoint(Path(checkpoint))
    config = saved.config
    data = saved.data
    if config.model.type not in ("unet", "edges") or data is None:
        if precision != "float32":
            raise InputError(
                "bad_value", f"{precision} is for U-Nets, and {checkpoint} holds a {config.model.type} model"
            )
        return Converted(_convert_graph(saved, out))
    model = Arrangement(config, data)
    model.load_state_dict(saved.best_weights)
    network = data.model_dump(exclude={"value_scale"}) | {
        "classes": [
            entry | {"mask_values": config.classes.get(entry["name"], ())} for entry in class_entries(data.classes)
        ],
        "kind": "values" if data.value_scale else "counts",
        "relief_px": config.model.relief_px,
        "defects": config.defects,
    }
    described = {
        "name": config.name,
        "trained_on": describe_sources(config),
        "graph": config.graph,
        "stages": config.stages,
        "network": network,
    }
    return convert_arrangement(model, Path(out), described, precision, saved.samples.numpy())


def _convert_graph(saved: Checkpoint, out: str | PathLike[str]) -> float:
    config = saved.config
    data = saved.data
    trained_on = describe_sources(saved.config)
    if config.model.type == "gain":
        gain_network = gain.GainNetwork()
        gain_network.load_state_dict(saved.best_weights)
        return gain.convert_gain(gain_network, Path(out), config.name, trained_on)
    if data is None:
        class_free = ClassFreeNetwork()
        class_free.load_state_dict(saved.best_weights)
        return convert_class_free(class_free, Path(out), config.name, config.graph, trained_on)
    if config.model.type == "regions":
        views = regions.RegionRefiner(config, len(data.classes))
        views.load_state_dict(saved.best_weights)
        return regions.convert_regions(views, Path(out), config, data.classes, trained_on)
    network = examples.GatNetwork(config, data)
    network.load_state_dict(saved.best_weights)
    return convert_gat(
        network.layers,
        network.embedding,
        out,
        name=config.name,
        graph=config.graph,
        stages=config.stages,
        trained_on=trained_on,
        **{key: value for key, value in data if key != "value_scale"},
    )
