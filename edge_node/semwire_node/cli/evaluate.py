"""`semwire evaluate`"""

import json
from argparse import Namespace

from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.reports.evaluation import evaluate
from semwire_node.reports.pictures import save_scores
from semwire_node.worker.config import Config


def run(args: Namespace) -> None:
    bundle = Bundle(args.model or Config().model)
    library, evaluations = read_library(args.library), []
    for file in args.files:
        evaluations.append(evaluate(bundle, read_map(file), args.fractions, args.sampling, args.seed, library))
        if not args.json:
            print(evaluations[-1].table(), end="\n\n", flush=True)
    text = json.dumps([evaluation.to_json() for evaluation in evaluations])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "scores.json").write_text(text, encoding="utf-8")
    save_scores(args.out / "scores.png", evaluations)
    print(text if args.json else f"wrote scores.png and scores.json, with confusion matrices, in {args.out}")
