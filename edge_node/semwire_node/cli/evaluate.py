"""`semwire evaluate`"""

import json
from argparse import Namespace
from typing import Any

from semwire.errors import InputError
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.instruments.readers.pictures import camera_pictures, has_masks
from semwire_node.reports.evaluation import evaluate
from semwire_node.reports.picture_scores import save_picture_scores, score_pictures
from semwire_node.reports.pictures import save_scores
from semwire_node.worker.config import Config


def run(args: Namespace) -> None:
    folders = [has_masks(file) for file in args.files]
    if any(folders) != all(folders):
        raise InputError("bad_value", "give either maps, or folders of pictures and masks, not both")
    bundle, library = Bundle(args.model or ("timber" if any(folders) else Config().model)), read_library(args.library)
    evaluations: list[Any] = []
    for file in args.files:
        if any(folders):
            evaluations.append(score_pictures(bundle, file))
        elif camera_pictures(file):
            raise InputError("bad_file", f"{file} has no masks; give a folder that holds images/ and masks/")
        else:
            evaluations.append(evaluate(bundle, read_map(file), args.fractions, args.sampling, args.seed, library))
        if not args.json:
            print(evaluations[-1].table(), end="\n\n", flush=True)
    text = json.dumps([evaluation.to_json() for evaluation in evaluations])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "scores.json").write_text(text, encoding="utf-8")
    (save_picture_scores if any(folders) else save_scores)(args.out / "scores.png", evaluations)
    print(text if args.json else f"wrote scores.png and scores.json, with confusion matrices, in {args.out}")
