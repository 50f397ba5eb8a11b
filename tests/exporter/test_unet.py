import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

from semwire import InputError
from semwire.wire import messages as m
from semwire_exporter import convert_checkpoint, convert_gat, convert_unet
from semwire_exporter.cli import main
from semwire_exporter.config import Config
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers
from semwire_exporter.onnx_files import open_block
from semwire_exporter.training import train
from semwire_exporter.unet.convert import _heights, export_unet
from semwire_exporter.unet.networks import LightUNet, Vgg16UNet
from semwire_exporter.unet.precision import narrow, take_bytes
from semwire_exporter.unet.tiling import find_tiling
from semwire_node.assembly import build_engine
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference import planes
from semwire_node.inference.blocks import Block
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.cells import Cells
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments.simulator import simulate
from semwire_node.instruments.timber import simulate_timber
from tests.edge_node.in_memory import shown
from tests.edge_node.test_strips import HEIGHTS, LOG, Line, X, whole


class Classic(nn.Module):
    """As users write them: pooling, a transposed convolution, a resize to the skip's size, and concatenation."""

    def __init__(self, middle=None, padding=1, **resize):
        super().__init__()
        self.first, self.resize = nn.Conv2d(1, 4, 3, padding=padding), resize
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding=2, dilation=2), nn.Tanh(), middle or nn.Identity(),
            nn.AvgPool2d(2), nn.Conv2d(4, 4, 5, padding=2), nn.ConvTranspose2d(4, 4, 4, 2, 1),
        )  # fmt: skip
        self.last = nn.Conv2d(8, 3, 3, padding=1)

    def forward(self, image):
        skip = self.first(image)
        up = nn.functional.interpolate(self.down(skip), skip.shape[2:], mode="bilinear", **self.resize)
        return 20 * self.last(torch.cat([skip, up], dim=1))


def mapped(bundle, start, shape, writes, each=lambda: None):
    engine = build_engine(bundle)
    for write in (start, m.OpenField("c", 0, "run", "A", shape), *writes):
        engine.apply(write)
        each()
        engine.finish()
    return shown(engine, "A")


def tiles(image, side):
    corners = [(y, x) for y in range(0, len(image), side) for x in range(0, image.shape[1], side)]
    np.random.default_rng(0).shuffle(corners)
    return [m.AddTile("c", 0, "run", "A", (y, x), image[y : y + side, x : x + side]) for y, x in corners]


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    torch.manual_seed(0)
    unet, folder = Classic(), tmp_path_factory.mktemp("classic")
    (folder / "own.onnx").write_bytes(export_unet(unet, 1).SerializeToString())
    convert_unet(folder / "own.onnx", folder / "bundle", classes=["a", "b", "c"])
    return unet, Bundle(folder / "bundle")


@pytest.mark.parametrize("side", [13, 64, 200])
def test_a_user_s_unet_streams_without_seams(classic, side):
    (unet, bundle), image = classic, np.random.default_rng(0).random((120, 172), np.float32)
    result = mapped(bundle, m.StartRun("c", 0, "run", 1.0, ()), image.shape, tiles(image, side))
    confidence, labels = unet(torch.from_numpy(image)[None, None])[0].detach().softmax(0).max(0)
    np.testing.assert_allclose(result.confidence, confidence, atol=0.6 / 255)
    assert len(np.unique(labels)) > 1 and (result.labels == labels.numpy()).all()


def test_the_halo_is_just_what_the_network_sees(classic):
    unet, bundle = classic
    image = torch.zeros(1, 1, 128, 128, requires_grad=True)
    unet.down[0] = nn.AvgPool2d(2)
    unet(image)[..., 64:, :].sum().backward()
    unet.down[0] = nn.MaxPool2d(2)
    seen, block = 64 - int(image.grad[0, 0].any(dim=1).nonzero()[0]), bundle.manifest.trained.unet
    assert seen <= block.halo_px <= seen + block.stride_px and (block.stride_px, block.scale) == (4, 1)


def test_a_new_tile_costs_only_its_surroundings(classic, monkeypatch):
    image, areas, call = np.zeros((1024, 1024), np.uint8), [], Block.__call__
    monkeypatch.setattr(Block, "__call__", lambda block, x: (areas.append(x.size), call(block, x))[1])
    writes = [m.AddTile("c", 0, "run", "A", (0, 0), image), m.AddTile("c", 0, "run", "A", (200, 200), image[:16, :16])]
    mapped(classic[1], m.StartRun("c", 0, "run", 1.0, ()), image.shape, writes, areas.clear)
    assert 0 < sum(areas) <= 112**2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"middle": nn.InstanceNorm2d(4)}, "InstanceNormalization"),
        ({"align_corners": True}, "align_corners"),
        ({"padding": 0}, "pad inside the convolutions"),
    ],
)
def test_a_unet_that_cannot_be_tiled_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        convert_unet(Classic(**options), tmp_path / "bundle", classes=["a", "b", "c"])
    assert not (tmp_path / "bundle").exists()


class Ended(nn.Module):
    def __init__(self, outputs, ending):
        super().__init__()
        self.conv = nn.Conv2d(1, outputs, 3, padding=1)
        self.ending = ending

    def forward(self, image):
        return self.ending(40 * self.conv(image))


@pytest.mark.parametrize(
    ("outputs", "ending", "as_chances"),
    [
        (1, lambda x: x, lambda x: torch.cat([1 - x.sigmoid(), x.sigmoid()], 1)),
        (1, torch.sigmoid, lambda x: torch.cat([1 - x, x], 1)),
        (2, lambda x: x.softmax(1), lambda x: x),
        (2, lambda x: x.log_softmax(1), torch.exp),
    ],
    ids=["one logit", "sigmoid", "softmax", "log softmax"],
)
def test_a_unet_is_as_sure_as_its_own_ending_says(tmp_path, outputs, ending, as_chances):
    torch.manual_seed(0)
    unet = Ended(outputs, ending)
    convert_unet(unet, tmp_path, classes=["Clear", "Knot"], image_offset=[0.5], image_scale=[4])
    image = np.random.default_rng(0).random((32, 48), np.float32)
    result = mapped(Bundle(tmp_path), m.StartRun("c", 0, "run", 1.0, ()), image.shape, tiles(image, 16))
    chances = as_chances(unet(torch.from_numpy(4 * (image - 0.5))[None, None]))[0].detach().numpy()
    np.testing.assert_array_equal(result.labels, chances.argmax(axis=0))
    np.testing.assert_allclose(result.confidence, chances.max(axis=0), atol=0.01)


def test_the_command_takes_an_onnx_file_and_names_what_follows_its_sigmoid(tmp_path, capsys):
    options = ["--out", str(tmp_path / "bundle"), "--classes", "Clear", "Knot"]
    for ending, status in ((lambda x: x.sigmoid().clamp(0.1, 0.9), 1), (torch.sigmoid, 0)):
        onnx.save(export_unet(Ended(1, ending), 1), tmp_path / "unet.onnx")
        assert bool(main(["unet", str(tmp_path / "unet.onnx"), *options])) == status
    assert "a Clip after its last Sigmoid" in capsys.readouterr().err
    assert Bundle(tmp_path / "bundle").manifest.trained.unet


def test_the_heights_of_the_export_check_are_trusted_by_the_shipped_relief_model():
    manifest = Bundle("timber").manifest
    stride = manifest.graph.graph_stride
    rng = np.random.default_rng(0)
    inputs = FieldInputs((128, 256), "values", 1)
    yx = rng.integers(0, inputs.shape, (128 * 256 // 10, 2), np.int32)
    inputs.add_points(yx, _heights(yx, 1, rng))
    cells = Cells(inputs, ChannelMap.identity(1), (128 // stride, 256 // stride), stride, manifest.trained.relief_px)
    assert cells.trusted(cells.pool(inputs.take_batch()).points).mean() > 0.9


def test_vgg16_loads_imagenet_weights_and_tiles(tmp_path):
    unet, places = Vgg16UNet(3, 2), (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)
    state = {
        f"features.{place}.{part}": torch.randn_like(getattr(unet.features[place], part)) / 50
        for place in places
        for part in ("weight", "bias")
    }
    torch.save(state | {"classifier.0.bias": torch.zeros(3)}, tmp_path / "vgg16.pth")
    unet.load_imagenet(tmp_path / "vgg16.pth")
    assert torch.equal(unet.features[28].weight, state["features.28.weight"])
    assert find_tiling(export_unet(unet, 3), 3) == {"halo_px": 111, "stride_px": 16, "scale": 1}
    torch.save({"conv1.weight": torch.zeros(3)}, tmp_path / "resnet.pth")
    with pytest.raises(InputError, match="not the state dict of a VGG-16"):
        unet.load_imagenet(tmp_path / "resnet.pth")


def assert_order_does_not_matter(bundle):
    rock, rng = simulate(1, (70, 90)), np.random.default_rng(0)
    yx, start = rng.integers(0, rock.shape, (120, 2)), m.StartRun("c", 0, "run", 1.0, rock.channels)
    counts = rock.measure(yx, rng)
    points = [m.AddPoints("c", 0, "run", "A", yx[i::12], counts[i::12]) for i in range(12)]
    at_once = mapped(bundle, start, rock.shape, [*tiles(rock.image, 90), m.AddPoints("c", 0, "run", "A", yx, counts)])
    streamed = mapped(bundle, start, rock.shape, [*points[:5], *tiles(rock.image, 25), *points[5:]])
    np.testing.assert_allclose(streamed.confidence, at_once.confidence, atol=1.1 / 255)
    assert (streamed.labels == at_once.labels).mean() > 0.999 and at_once.measured.sum() > 100
    assert (mapped(bundle, start, rock.shape, tiles(rock.image, 90)).confidence != at_once.confidence).any()


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_unet_and_a_graph_serve_an_sem_field(tmp_path, place):
    config = Config(
        name="both",
        model={"type": "unet", "layers": 2, "channels": 4, "embedding": 4},
        unet={"place": place, "widths": (4, 4)},
        graph={"graph_stride": 2},
        simulated={"specimens": 2, "side_px": 48},
        training={"steps": 30, "crops": 1, "crop_px": 24, "max_fraction": 0.1, "learning_rate": 0.05},
    )
    train(config, tmp_path, tmp_path / "both.pt")
    assert convert_checkpoint(tmp_path / "both.pt", tmp_path / "bundle").difference < 1e-4
    assert_order_does_not_matter(Bundle(tmp_path / "bundle"))


def test_a_gat_alone_runs_on_cells(tmp_path):
    torch.manual_seed(0)
    axis, graph = m.EnergyAxis(0.2, 0.04, 100), GraphSettings(graph_stride=4, reach_px=20)
    convert_gat(gat_layers(5, 3, 2), SpectrumEmbedding(100, 4), tmp_path, channels=axis, classes="abc", graph=graph)
    assert_order_does_not_matter(Bundle(tmp_path))


def test_a_unet_learns_from_a_folder_and_says_what_integers_cost(tmp_path):
    for seed in range(5):
        board = simulate_timber(seed, (256, 384), log=False)
        for part, pixels in (("images", board.image), ("masks", 255 * board.labels.astype(np.uint8))):
            (tmp_path / "wood" / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "wood" / part / f"{seed}.png")
    config = Config(
        name="knots",
        model={"type": "unet"},
        unet={"widths": (8, 16), "scale": 4},
        images=[{"folder": "wood"}],
        classes={"Clear": [0], "Knot": [255]},
        training={"steps": 150, "crops": 6, "crop_px": 64, "learning_rate": 0.02, "class_weighting": 0.2},
    )
    train(config, tmp_path, tmp_path / "knots.pt")
    trade = convert_checkpoint(tmp_path / "knots.pt", tmp_path / "bundle", "int8").trade
    bundle, board = Bundle(tmp_path / "bundle"), simulate_timber(9, (512, 384), log=False)
    assert trade.overlap > 0.9 and bundle.manifest.trained.unet.precision == (
        "int8" if trade.is_worth_it else "float32"
    )
    found = WindowedNetwork.of(bundle, board.image).logits().argmax(axis=0)
    assert (found & board.labels).sum() / (found | board.labels).sum() > 0.5


def test_taking_bytes_changes_no_logit():
    torch.manual_seed(0)
    image, gain, bias = (
        np.random.default_rng(0).integers(0, 256, (45, 61, 3), np.uint8),
        *np.float32([[0.0137] * 3, [-2, -1, 0]]),
    )
    window = np.s_[0:48, 8:64]
    pixels = planes.scaled(image, window, gain, bias)[None]
    model = narrow(export_unet(LightUNet(3, 2, (8,), 4), 3), "int8", np.repeat(pixels, 2, axis=0))[0]
    expected, layout = open_block(model)(pixels)[0], take_bytes(model)
    assert expected.std() > 0
    np.testing.assert_array_equal(
        open_block(model)(planes.as_bytes(image, window, gain, bias, layout)[None])[0], expected
    )


@pytest.mark.parametrize("place", ["after", None])
def test_the_other_arrangements_leave_no_seam_on_a_strip(tmp_path, place):
    torch.manual_seed(1)
    graph, scaling = GraphSettings(graph_stride=4, reach_px=13), {"image_offset": [0.5] * 3, "image_scale": [9] * 3}
    if place:
        config = Config(
            name="after",
            model={"type": "unet", "layers": 2, "channels": 4, "embedding": 4, "relief_px": 10},
            unet={"place": place, "widths": (8,)},
            graph=graph,
            timber={"specimens": 3},
            training={"steps": 20, "crops": 1, "crop_px": 64, "max_fraction": 0.1, "learning_rate": 0.05},
        )
        train(config, tmp_path, tmp_path / "after.pt")
        convert_checkpoint(tmp_path / "after.pt", tmp_path / "bundle")
    else:
        parts = gat_layers(7, 3, 3), SpectrumEmbedding(1, 4, 1.0), tmp_path / "bundle"
        convert_gat(*parts, channels=["height"], kind="values", classes="abc", graph=graph, **scaling)
    bundle = Bundle(tmp_path / "bundle")
    sparse = np.where(np.random.default_rng(0).random(HEIGHTS.shape) < 0.25, HEIGHTS, np.nan)[:600]
    line = Line(tmp_path / "journal", bundle=bundle)
    for top in range(0, 600, 60):
        line.send(m.AddLines, top, LOG.image[top : top + 60])
        line.send(m.AddProfiles, np.arange(top, top + 60, 3), X, sparse[top : top + 60 : 3, X])
        line.rows()
    band, (labels, confidence) = line.close(), whole(LOG.image[:600], sparse, bundle)
    np.testing.assert_allclose(255 * band.confidence, confidence, atol=1.01)
    assert (band.labels == labels).mean() > 0.9999 and confidence.std() > 1
