"""Measures windlass against plain kubeadm, and prints a table. Run it through scripts/bench."""

import argparse
import sys
from contextlib import ExitStack, redirect_stdout

import bare
import clusters
import delay
import failover
import fleet
import mesh
import service
import upgrade
from figures import Figures, say
from harness.lab import REPO, join_network, lab

LOG = REPO / "target/bench.log"
WORKS = {
    "small": clusters.small,
    "large": clusters.large,
    "failover": failover.measure,
    "delay": delay.measure,
    "mesh": mesh.measure,
    "bare": bare.measure,
    "upgrade": upgrade.measure,
    "repeat": clusters.repeat,
    "fleet": fleet.measure,
    "service": service.measure,
    "soak": service.soak,
}


def arguments() -> argparse.Namespace:
    works = "\n".join(f"  {name:10}{work.__doc__}" for name, work in WORKS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench", epilog=f"works:\n{works}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pairs", type=int, default=5, metavar="N", help="runs of each contender (default 5)")
    parser.add_argument("works", nargs="*", metavar="WORK", help="default: all")
    parsed = parser.parse_args()
    if unknown := [work for work in parsed.works if work not in WORKS]:
        parser.error(f"no such work: {', '.join(unknown)}")
    if parsed.pairs < 1:
        parser.error("--pairs must be at least 1")
    return parsed


def main() -> int:
    options, figures = arguments(), Figures()
    works = options.works or list(WORKS)
    say(f"Each run's output and critical path go to {LOG}")
    with LOG.open("w", buffering=1) as log, redirect_stdout(log), ExitStack() as stack:
        stack.callback(lambda: say(f"\n{figures.table()}"))
        if set(works) - {"fleet", "service", "soak"}:
            lab("down")
            stack.callback(lab, "down")
            join_network()
        for work in works:
            WORKS[work](figures, options.pairs)
    return 1 if figures.failures else 0


if __name__ == "__main__":
    sys.exit(main())
