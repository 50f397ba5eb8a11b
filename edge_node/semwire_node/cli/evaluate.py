"""`semwire evaluate`"""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from semwire.errors import InputError
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.replay_fields import picture_model
from semwire_node.evaluation.map_scores import Evaluation, evaluate
from semwire_node.evaluation.picture_scores import save_picture_scores, score_pictures
from semwire_node.evaluation.plots import save_scores
from semwire_node.evaluation.saving import RATIOS, Trials
from semwire_node.evaluation.stage_scores import save_stage_scores, score_stages
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.readers import Given, read_map
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.instruments.readers.pictures import camera_pictures, has_masks
from semwire_node.instruments.real_spectra import with_real_spectra
from semwire_node.phases.library import Library
from semwire_node.stages.pipeline import Pipeline
from semwire_node.worker.config import WorkerConfig


def run(args: Namespace) -> None:
    folders = [has_masks(file) for file in args.files]
    if any(folders) != all(folders):
        raise InputError("bad_value", "give either maps, or folders of pictures and masks, not both")
    if args.stages and not any(folders):
        raise InputError("bad_value", "stages are scored on folders that hold images/ and masks/")
    bundle = Bundle(args.model or (picture_model(args.stages) if any(folders) else WorkerConfig().model[0]))
    library = read_library(args.library, args.encoding)
    evaluations: list[Any] = []
    for file in args.files:
        if args.stages:
            evaluations.append(score_stages(bundle, Pipeline(args.stages), file))
        elif any(folders):
            evaluations.append(score_pictures(bundle, file))
        elif camera_pictures(file):
            raise InputError("bad_file", f"{file} has no masks; give a folder that holds images/ and masks/")
        else:
            evaluations.append(_evaluate_map(bundle, library, file, args))
        if not args.json:
            print(evaluations[-1].table(), end="\n\n", flush=True)
    text = json.dumps([evaluation.to_json() for evaluation in evaluations])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "scores.json").write_text(text, encoding="utf-8")
    save = save_stage_scores if args.stages else save_picture_scores if any(folders) else save_scores
    save(args.out / "scores.png", evaluations)
    print(text if args.json else f"wrote scores.png and scores.json in {args.out}")


def _evaluate_map(bundle: Bundle, library: Library | None, file: Path, args: Namespace) -> Evaluation:
    specimen = read_map(file, Given(encoding=args.encoding, simulate_spectra=True))
    if args.spectra and specimen.sources is not None:
        specimen = with_real_spectra(specimen, args.spectra)
    evaluation = evaluate(bundle, specimen, args.fractions, args.sampling, args.seed, library)
    if "adaptive" not in args.sampling or specimen.kind != "counts" or not args.seeds:
        return evaluation
    with reach_worker(
        Namespace(model=args.model, library=args.library, encoding=args.encoding, endpoint=None), own_by_default=True
    ) as worker:
        saving = Trials(worker, specimen).saving(range(args.seed, args.seed + args.seeds), args.ratios or RATIOS)
    return replace(evaluation, saving=saving)
