"""The report as one HTML file, with its pictures inside."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from semwire.client.library import PhaseSpectrum
from semwire.maps.pictures import colour
from semwire.mineralogy import Table, Tables
from semwire.mineralogy.tables import GRADES
from semwire.wire.messages import Channels, EnergyAxis, Phase
from semwire_node.chemistry.emission import main_line_kev
from semwire_node.reports.composition import composition_table
from semwire_node.reports.pictures import add_scale_bar, aspect_of, plain_text
from semwire_node.reports.sheets import rows_of
from semwire_node.reports.stitching import Stitched

_PLOTTED = 12
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae1 } img { max-width: 100%; display: block; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } div { overflow-x: auto }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #e8ebef } .text { text-align: left }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em; border-radius: 2px } p { color: #4a5565 }
"""
_MOST_WARNINGS = 5


class Spectra(NamedTuple):
    channels: Channels
    phases: Sequence[PhaseSpectrum]


def _count(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _embed(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight")
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def _axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _table(table: Table, colors: Sequence[str]) -> str:
    def heading(name: str) -> str:
        return name.replace("_pct", " %").replace("_um", " µm").replace("_g_cm3", " g/cm³").replace("_", " ")

    def cell(value: object, swatch: str) -> str:
        if isinstance(value, str):
            return f'<td class="text">{swatch}{escape(value)}</td>'
        return f"<td>{'' if value is None else format(value, ',.2f' if isinstance(value, float) else ',')}</td>"

    head = "".join(
        f'<th class="{"text" if v.dtype.kind == "U" else ""}">{escape(heading(name))}</th>' for name, v in table.items()
    )
    body = (
        "".join(
            cell(value, f'<i style="background:{escape(color)}"></i>' if name == "name" else "")
            for name, value in zip(table, row, strict=True)
        )
        for row, color in zip(rows_of(table), colors, strict=True)
    )
    return f"<div><table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in body)}</table></div>"


def _compositions(phases: Sequence[Phase], colors: list[str]) -> list[str]:
    if not any(phase.wt_pct for phase in phases):
        return []
    return [
        "<h2>Composition</h2><p>From each phase's purest points. composition.csv has the uncertainties, the oxides "
        "and what the spectra cannot settle.</p>",
        _table(composition_table(phases, with_errors=False), colors),
    ]


def _map(tables: Tables, stitched: Stitched) -> Figure:
    labels, step = stitched.overview(1600)
    figure, axes = _axes(13, min(10, max(2, 13 * labels.shape[0] / labels.shape[1])))
    axes.imshow(colour(labels, tables.classes), interpolation="nearest", aspect=aspect_of(labels.shape))
    axes.set_axis_off()
    add_scale_bar(axes, labels.shape[1], step, tables.pixel_um)
    return figure


def _modal(modal: Table, colors: list[str]) -> Figure:
    best, low, high = (modal[f"area{part}_pct"][:_PLOTTED] for part in ("", "_low", "_high"))
    figure, axes = _axes(9, 0.8 + 0.3 * len(best))
    axes.barh(
        range(len(best)),
        best,
        xerr=np.nan_to_num(np.maximum([best - low, high - best], 0)),
        color=colors,
        tick_label=modal["name"][:_PLOTTED],
    )
    axes.set(xlabel="% of mineral area")
    axes.invert_yaxis()
    return figure


def _sizes(tables: Tables, colors: list[str]) -> Figure:
    figure, axes = _axes(9, 4)
    diameters, *curves = tables.size_distribution.values()
    for curve, name, color in list(zip(curves, tables.modal["name"], colors, strict=True))[:_PLOTTED]:
        axes.semilogx(diameters, curve, color=color, label=f" {name}")
    axes.set(xlabel=f"grain diameter, {'µm' if tables.pixel_um else 'px'}", ylabel="% of area in grains up to it")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(LogFormatter())
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _association(table: Table) -> Figure:
    _, names, *columns = table.values()
    shown = min(len(names), _PLOTTED)
    shares = np.nan_to_num(np.stack([*columns[:shown], columns[-1]], axis=1)[:shown])
    figure, axes = _axes(2 + 0.5 * shown, 1.5 + 0.5 * shown)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(shown + 1), [*names[:shown], "background"], rotation=45, ha="right")
    axes.set_yticks(range(shown), names[:shown])
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.5:
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color="white" if share > 60 else "black")
    return figure


def _spectra(phases: Sequence[PhaseSpectrum], channels: Channels) -> Figure:
    figure = Figure((11, 2 * -(-len(phases) // 2)), layout="constrained")
    for index, entry in enumerate(phases, 1):
        axes = figure.add_subplot(-(-len(phases) // 2), 2, index)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(f"{entry.phase.name}, {entry.points:,} points", fontsize=10, loc="left")
        if isinstance(channels, EnergyAxis):
            shown = (channels.centres_kev > 0.15) & (channels.centres_kev < 11)
            energies = channels.centres_kev[shown]
            counts = entry.spectrum[shown]
            axes.fill_between(energies, counts, color=entry.phase.color, linewidth=0.5)
            axes.set(xlabel="keV", ylim=(0, 1.2 * counts.max(initial=1)))
            for symbol in entry.phase.elements:
                if line := main_line_kev(symbol):
                    axes.annotate(
                        symbol, (line, np.interp(line, energies, counts)), ha="center", va="bottom", fontsize=8
                    )
        else:
            axes.bar(channels, entry.spectrum, color=entry.phase.color)
    return figure


def _extent(tables: Tables) -> str:
    if tables.pixel_um:
        return f"{tables.summary['mapped_mm2']:.3g} mm² at {tables.pixel_um:.4g} µm a pixel"
    return f"{tables.summary['mapped_px']:,.0f} pixels of unknown size"


@plain_text
def render(run: str, tables: Tables, stitched: Stitched, spectra: Spectra | None, about: Mapping[str, str]) -> str:
    summary = tables.summary
    keys = tables.modal["phase"].tolist()
    colors = [tables.classes[key].color for key in keys]
    is_vendors = "vendor" in tables.modal["status"]
    basis = (
        "Shares are the file's own, whose errors are not known."
        if is_vendors
        else "Shares are the map's, with 95% intervals."
    )
    if summary["checked_points"]:
        checked = f"{summary['checked_points']:,} points"
        basis = f"Shares are from the map's probabilities, checked at {checked}, with 95% intervals."
    grades = ", ".join(
        f"{name.removesuffix('_pct').replace('_', ' ')} from {least:.0%}" for name, least in GRADES.items()
    )
    measured = "" if is_vendors else f"{summary['measured_pct']:.1f}% of pixels were measured and the rest inferred. "
    parts = [
        f"<h1>{escape(run)}</h1>",
        f"<p>{_count(summary['fields'], 'field')}, {_extent(tables)}. "
        f"{measured}{summary['background_pct']:.1f}% is "
        f"background; of the rest, {summary['unknown_pct']:.1f}% is unknown.<br>"
        + escape("; ".join(f"{key} {value}" for key, value in about.items() if value))
        + "</p>",
        *(f"<p><b>Warning:</b> {escape(concern.message)}.</p>" for concern in tables.health[:_MOST_WARNINGS]),
        f"<p><b>Warning:</b> about.csv lists all {len(tables.health)} warnings.</p>"
        if len(tables.health) > _MOST_WARNINGS
        else "",
        *(f"<p><b>Note:</b> {escape(note)}.</p>" for note in tables.notes),
        _embed(_map(tables, stitched), "The phase map"),
        f"<h2>Modal mineralogy</h2><p>{basis} Mass shares are among the phases of known density, "
        f"{summary['known_density_pct']:.0f}% of the area.</p>",
        _embed(_modal(tables.modal, colors), "Area shares"),
        _table(tables.modal, colors),
        *_compositions([tables.classes[key] for key in keys], colors),
        f"<h2>Grain size</h2><p>{_count(summary['grains'], 'grain')} "
        f"in {_count(summary['particles'], 'particle')}, "
        "as cut by the section. Touching grains of one phase "
        f"{'are parted by a stage' if tables.parted else 'count as one'}.</p>",
        _embed(_sizes(tables, colors), "Size distributions"),
        _table(tables.sizes, colors),
        f"<h2>Liberation</h2><p>The share of each phase in particles of which it makes up: {grades}.</p>",
        _table(tables.liberation, colors),
        "<h2>Association</h2><p>The share, in %, of each row's boundary that lies against each column.</p>",
        _embed(_association(tables.association), "Association matrix"),
    ]
    if spectra:
        by_id = {entry.phase.id: entry for entry in spectra.phases}
        figure = _spectra([by_id[key] for key in keys if key in by_id][:_PLOTTED], spectra.channels)
        parts += ["<h2>Summed spectra</h2>", _embed(figure, "The spectrum of each phase")]
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(run)}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>\n' + "\n".join(parts) + "</html>\n"
    )
