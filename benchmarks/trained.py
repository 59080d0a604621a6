"""Your own trained checkpoint: what `frcnn optimize` wrote, against the peers, in one run."""

import tempfile
from dataclasses import replace
from pathlib import Path

import cyclopts
import torch

from benchmarks.contenders import PEERS, export
from benchmarks.speed import print_table, race
from frcnn.model.data.formats import read_dataset
from frcnn.weights.loading import load_model


def main(
    checkpoint: Path, optimized: Path, data: Path, *, requests: int = 16, only: str = ""
) -> None:
    """Print a table of speed and accuracy. The peers get as many proposals as `optimized` has.

    Args:
        checkpoint: A torchvision model, pickled whole. This runs its code, so it must be your own.
        optimized: The file that `frcnn optimize` wrote for it, with the dataset's class names.
        data: Labelled photographs.
        requests: How many of them are sent.
        only: Run only the peers whose names hold this.
    """
    dataset, spec = read_dataset(data), load_model(optimized).spec
    timed = replace(dataset, samples=dataset.samples[:requests])
    serve = ["frcnn", "serve", "--device", "cpu", "--model"]
    labels = [category.name if category else "N/A" for category in spec.classes]
    with tempfile.TemporaryDirectory() as scratch:
        theirs = torch.load(checkpoint, weights_only=False).eval()
        theirs.rpn._post_nms_top_n["testing"] = spec.proposals.post_nms
        torch.save(theirs, for_peers := Path(scratch, "model.pth"))
        export(theirs, dataset.samples[-1].path, for_peers.with_suffix(".onnx"))
        commands = {
            "frcnn, optimised": [*serve, optimized],
            "frcnn, as it was": [*serve, checkpoint, "--labels", ",".join(labels) + ","],
        }
        for peer, how in PEERS.items():
            if only in peer:
                commands[peer] = ["benchmarks.peers", how, "pickled", for_peers]
        files = [sample.path.read_bytes() for sample in timed.samples]
        print_table(checkpoint.stem, race(commands, {"p50": files}, timed, labels))


if __name__ == "__main__":
    cyclopts.run(main)
