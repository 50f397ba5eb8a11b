import numpy as np
import pytest
import torch

import semwire_exporter.training
from semwire_exporter.checkpoint import read_checkpoint
from semwire_exporter.cli import main
from semwire_exporter.gat.guided import GuidedNetwork
from semwire_node.assembly import build_engine
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import OURS, score
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.readers import read_map
from tests.scenes import painted

CONFIG = """
name = "stripes"
[[maps]]
file = "map.npz"
[model]
layers = 2
channels = 4
[training]
steps = 80
crops = 1
crop_px = 24
learning_rate = 0.03
validate_every = 40
"""


@pytest.fixture
def folder(tmp_path):
    labels = np.indices((48, 64))[0] // 12 % 2
    cube = np.random.default_rng(0).poisson(np.array([[90, 10], [10, 90]])[labels])
    image = np.full(labels.shape, 100, np.uint8)
    np.savez(tmp_path / "map.npz", image=image, cube=cube, channels=["Si", "Fe"], labels=labels, classes=["A", "B"])
    (tmp_path / "train.toml").write_text(CONFIG)
    return tmp_path


def train(folder, out, *options):
    return main(["train", str(folder / "train.toml"), "--out", str(folder / out), *options])


def test_train_resume_convert_and_map(folder, monkeypatch, capsys):
    assert train(folder, "whole.pt") == 0
    assert "step 40/80" in capsys.readouterr().out
    assert train(folder, "whole.pt") == 1
    assert "--resume" in capsys.readouterr().err

    write = semwire_exporter.training.write_checkpoint

    def write_and_stop(*args):
        write(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(semwire_exporter.training, "write_checkpoint", write_and_stop)
        assert train(folder, "broken.pt") == 130
    assert read_checkpoint(folder / "broken.pt").step == 40
    assert train(folder, "broken.pt", "--resume") == 0
    whole, resumed = read_checkpoint(folder / "whole.pt"), read_checkpoint(folder / "broken.pt")
    torch.testing.assert_close(resumed.weights, whole.weights, atol=1e-3, rtol=1e-3)

    assert main(["convert", str(folder / "whole.pt"), "--out", str(folder / "bundle")]) == 0
    assert Bundle(folder / "bundle").manifest.graph.k == 8
    evaluation = evaluate(Bundle(folder / "bundle"), read_map(folder / "map.npz"), [0.111], ["grid"])
    assert evaluation.trials["grid"][0].scores[OURS].error < 0.1
    assert all(b"site-packages" not in file.read_bytes() for file in (folder / "bundle").iterdir())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONFIG.replace("steps", "stesp"), "training.stesp: unknown key"),
        (CONFIG.replace("layers = 2", "layers = 0"), "model.layers"),
        (CONFIG.replace("map.npz", "gone.npz"), "gone.npz"),
        ('name = "empty"', "nothing to train on"),
        ("name = ", "not TOML"),
    ],
)
def test_a_bad_config_names_its_fault(folder, capsys, text, cause):
    (folder / "train.toml").write_text(text)
    assert train(folder, "out.pt") == 1
    assert cause in capsys.readouterr().err


def test_a_file_that_is_no_checkpoint_is_refused(folder, capsys):
    assert main(["convert", str(folder / "train.toml"), "--out", str(folder / "bundle")]) == 1
    assert "not a checkpoint" in capsys.readouterr().err


def test_guided_pixels_never_agree_with_a_far_point_however_they_have_learned_to_like_distance():
    agree = GuidedNetwork(1, 2, 2, 3, 4, 1).agree[0].conv.requires_grad_(False)
    agree.att[..., 5] = 2
    nodes = torch.tensor([[0.0, 0, 0, 1, 0], [0, 0, 1, 0, 1]])  # two greys, whether it is a point, two chances
    pooled = agree(nodes, torch.tensor([[1], [0]]), torch.tensor([[4000.0]]))
    assert pooled[0, -2:].tolist() == [1, 0]


def test_a_checkpoint_of_version_1_holds_the_thesis_architecture(folder):
    (folder / "train.toml").write_text(CONFIG.replace("[model]", '[model]\narchitecture = "thesis"'))
    assert train(folder, "new.pt") == 0
    saved = torch.load(folder / "new.pt")
    del saved["config"]["model"]["architecture"]
    torch.save(saved | {"format_version": 1}, folder / "old.pt")
    config = read_checkpoint(folder / "old.pt").config
    assert config == read_checkpoint(folder / "new.pt").config and config.graph.k == 1


def test_a_class_free_model_learns_from_played_scenes_and_maps(tmp_path):
    sections = '[model]\ntype = "class-free"\n[graph]\nk = 8\n[simulated]\nspecimens = 3\n'
    schedule = "[training]\nsteps = 200\ncrops = 1\ncrop_px = 16\nlearning_rate = 0.02\nvalidate_every = 200\n"
    (tmp_path / "train.toml").write_text(f'name = "mine"\n{sections}{schedule}')
    assert train(tmp_path, "mine.pt") == 0
    assert main(["convert", str(tmp_path / "mine.pt"), "--out", str(tmp_path / "mine")]) == 0
    rock = painted(np.indices((60, 60))[1] // 15 % 2, ("SiO2", "FeS2"))
    field = LocalField(build_engine(Bundle(tmp_path / "mine")), rock)
    rng = np.random.default_rng(0)
    field.measure(pattern("grid", rock.shape, 0.05, rng), rng)
    assert score(rock, field.close(), field.yx, baselines=False).scores[OURS].error < 0.1


def test_training_warns_only_if_it_ends_no_better_than_guessing(folder, recwarn):
    assert train(folder, "learned.pt") == 0 and not [each for each in recwarn if "guessing" in str(each.message)]
    with np.load(folder / "map.npz") as saved:
        arrays = dict(saved)
    np.savez(folder / "map.npz", **arrays | {"labels": np.random.default_rng(0).binomial(1, 0.3, (48, 64))})
    with pytest.warns(UserWarning, match="guessing one class everywhere"):
        assert train(folder, "guessed.pt") == 0
