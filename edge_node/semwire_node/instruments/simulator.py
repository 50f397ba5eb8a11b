"""Simulated specimens: a rock texture, its BSE image, and a detector over it."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from semwire_node.chemistry.atoms import backscatter
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.minerals import RESIN, mineral
from semwire_node.instruments import textures
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.photons import EdsSettings, simulated_eds
from semwire_node.instruments.specimen import Specimen


@dataclass(frozen=True)
class Recipe:
    """Quartz and albite, and calcite and K-feldspar, have nearly the same grey."""

    common: tuple[str, ...] = (
        "Quartz", "Albite", "K-Feldspar", "Biotite", "Calcite", "Hornblende", "Pyrite", "Apatite", "Chalcopyrite",
    )  # fmt: skip
    rare: tuple[str, ...] = ("Zircon", "Monazite", "Gold")
    """Minerals that occur only as a few grains of a few pixels."""
    grain_px: float | None = None
    particles: bool | None = None
    """Crushed particles in resin, or solid rock. None, here and above, is drawn at random."""

    @property
    def classes(self) -> tuple[str, ...]:
        return (*self.common, *self.rare, RESIN)


def simulate(
    seed: int,
    shape: tuple[int, int] = (500, 500),
    recipe: Recipe | None = None,
    eds: EdsSettings | None = None,
    flaws: Flaws | None = None,
) -> Specimen:
    recipe = recipe or Recipe()
    eds = eds or EdsSettings()
    rng = np.random.default_rng(seed)
    grain_px = recipe.grain_px or float(np.exp(rng.uniform(np.log(10), np.log(45))))
    phases, grains = textures.rock(shape, len(recipe.common), grain_px, rng)
    resin = len(recipe.classes) - 1
    if recipe.particles or (recipe.particles is None and rng.random() < 0.4):
        phases[textures.between_particles(shape, 3 * grain_px, rng)] = resin
    else:
        textures.scatter(phases, resin, rng.poisson(phases.size / 30_000), 3, 1.5, rng)
    for rare in range(len(recipe.common), resin):
        textures.scatter(phases, rare, 1 + rng.poisson(phases.size / 50_000), 1.8, 1.4, rng)
    formulas = [mineral(name).formula for name in recipe.classes]
    specimen = Specimen(
        name=f"simulated-{seed}",
        image=bse_image(backscatter(np.array([composition_of(formula) for formula in formulas]))[phases], grains, rng),
        channels=eds.axis,
        measure=simulated_eds(phases, formulas, eds),
        pixel_um=3.0,
        beam_kv=eds.beam_kv,
        labels=phases.astype(np.int16),
        classes=recipe.classes,
        notes=("the specimen, its image and its spectra are simulated",),
    )
    return with_flaws(specimen, flaws, seed) if flaws else specimen


def bse_image(yields: np.ndarray, grains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """16-bit grey on a TIMA's scale, on which gold nearly saturates."""
    shape = yields.shape[0], yields.shape[1]
    orientation = 1 + rng.uniform(0, 0.012) * rng.standard_normal(grains.max() + 1)[grains]
    zoning = 1 + rng.uniform(0, 0.01) * textures.smooth_noise(shape, 40, rng)
    grey = yields * orientation * zoning
    if rng.random() < 0.5:  # cracks darken the image but leave the mineral as it is
        grey[textures.veins(shape, 60, 1.0, rng)] *= rng.uniform(0.5, 0.9)
    grey = ndimage.gaussian_filter(grey, rng.uniform(0.3, 0.8))
    grey += rng.uniform(0.003, 0.012) * np.sqrt(grey) * rng.standard_normal(shape)
    return np.clip(grey * 125_000, 0, 65535).astype(np.uint16)
