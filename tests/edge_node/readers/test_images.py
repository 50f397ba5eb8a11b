"""SEM images, and a vendor's phase maps."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from semwire_node.instruments.readers import Given, read, read_map
from tests.edge_node.readers.made import IMAGE, RNG, notes_of

PICTURE = RNG.integers(0, 200, (48, 512), np.uint8)


def tag(code, text):
    return {"extratags": [(code, "B", len(text.encode("latin-1")), text.encode("latin-1"))]}


def test_info_strips_are_cut_and_scales_read(tmp_path):
    picture, strip = RNG.integers(0, 200, (300, 400), np.uint8), np.full((40, 400), 255, np.uint8)
    strip[10:30, 20:200:9] = 0
    tag = b"\0ImageStripSize=40\nPixelSizeX=0.0000025\nHV=20000\n"
    tifffile.imwrite(tmp_path / "tescan.tif", np.vstack([picture, strip]), extratags=[(50431, 1, len(tag), tag)])
    Image.fromarray(np.vstack([picture, strip])).convert("RGB").save(tmp_path / "drawn.png")
    Image.fromarray(np.vstack([picture, strip * 0])).save(tmp_path / "resin.png")
    tescan = read(tmp_path / "tescan.tif")
    assert (tescan.shape, tescan.pixel_um, tescan.beam_kv) == ((300, 400), pytest.approx(2.5), 20)
    np.testing.assert_array_equal(read(tmp_path / "drawn.png").image, picture)
    assert read(tmp_path / "resin.png").shape == (340, 400)


PHENOM = '<FeiImage><pixelWidth unit="nm">500</pixelWidth><databarHeight>8</databarHeight></FeiImage>\0'
OME = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}


@pytest.mark.parametrize(
    ("options", "pixel_um", "rows"),
    [
        (tag(34118, "AP_PIXEL_SIZE\r\nPixel Size = 1.5 µm\r\n"), 3, 48),
        (
            tag(
                34118, "AP_PIXEL_SIZE\r\nPixel Size = 1.5 µm\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 900.0 nm\r\n"
            ),
            0.9,
            48,
        ),
        (tag(34682, "[Scan]\r\nPixelWidth=2e-006\r\nPixelHeight=2e-006\r\n[Image]\r\nResolutionY=40\r\n"), 2, 40),
        (tag(34680, "[DatabarData]\r\nflMagn = 1000.0\r\n"), None, 48),
        (tag(34683, PHENOM), 0.5, 40),
        ({"ome": True, "metadata": OME}, 0.25, 48),
        ({"imagej": True, "resolution": (0.5, 0.25), "metadata": {"unit": "micron"}}, 2, 96),
        ({"resolution": (72, 72)}, None, 48),
    ],
)
def test_each_makers_scale(tmp_path, options, pixel_um, rows):
    tifffile.imwrite(tmp_path / "bse.tif", PICTURE, **options)
    specimen = read(tmp_path / "bse.tif")
    assert specimen.pixel_um == pytest.approx(pixel_um) and specimen.shape == (rows, 512)
    assert ("in pixels" in notes_of(specimen)) == (pixel_um is None)


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int16, np.uint32, np.int64, ">u2"])
def test_a_tiff_of_any_type_and_its_other_pages(tmp_path, kind):
    tifffile.imwrite(tmp_path / "bse.tif", np.stack([PICTURE] * 2).astype(kind), compression="zlib")
    specimen = read(tmp_path / "bse.tif")
    np.testing.assert_array_equal(specimen.image, PICTURE)
    assert "1 more pages" in notes_of(specimen)


def test_a_mosaic_is_no_attack(tmp_path):
    Image.new("L", (14_000, 13_000), 9).save(tmp_path / "mosaic.tif", compression="packbits")
    assert read(tmp_path / "mosaic.tif").shape == (13_000, 14_000)


def test_mindif_fields_are_stitched_against_stage_x(tmp_path):
    space = 'xmlns="http://www.tescan.cz/tima/1_4"'
    for name, body in {
        "measurement": "<ViewField>80</ViewField><ImageWidth>8</ImageWidth><ImageHeight>6</ImageHeight>",
        "fields": '<Field name="A" x="40" y="0"/><Field name="B" x="-40" y="0"/><Field name="../C" x="0" y="60"/>',
        "phases": '<PrimaryPhase id="0" name="[Unclassified]"/><PrimaryPhase id="9" name="Quartz"/>',
    }.items():
        (tmp_path / f"{name}.xml").write_text(f"<Root {space}>{body}</Root>")
    for name, phase in (("A", 9), ("B", 0)):
        (tmp_path / "fields" / name).mkdir(parents=True)
        for file, pixels in (
            ("bse.png", IMAGE),
            ("phases.tif", np.full((6, 8), phase, np.int32)),
            ("mask.png", np.full((6, 8), 255, np.uint8)),
        ):
            Image.fromarray(pixels).save(tmp_path / "fields" / name / file)
    specimen = read_map(tmp_path)
    assert (specimen.pixel_um, specimen.classes, specimen.labels[0].tolist()) == (10, ("Quartz",), [0] * 8 + [-1] * 8)
    assert specimen.notes == ("2 of the 3 listed fields are there; not ../C",) and not specimen.channels
    assert "simulated" in notes_of(read_map(tmp_path, Given(simulate_spectra=True)))
