"""Creating, growing and deleting clusters."""

from itertools import product

import at_rest
from contenders import WithKubeadm, WithWindlass, fresh_site
from figures import Figures

CONTENDERS = (WithWindlass, WithKubeadm)
CREATES_IN_A_ROW = 20


def small(figures: Figures, pairs: int) -> None:
    """Create 1+2, then add three workers."""
    for pair, kind in product(range(1, pairs + 1), CONTENDERS):
        with figures.attempt(f"small {pair}/{pairs}, {kind.name}"), fresh_site() as site:
            contender = kind(site)
            figures.add("Create 1+2", contender.create(1, 2), baseline=kind.is_baseline)
            figures.add("Add three workers", contender.add_workers(3), baseline=kind.is_baseline)


def large(figures: Figures, pairs: int) -> None:
    """Create 3+3, measure it at rest, then delete it."""
    for pair, kind in product(range(1, pairs + 1), CONTENDERS):
        with figures.attempt(f"large {pair}/{pairs}, {kind.name}"), fresh_site() as site:
            contender = kind(site)
            figures.add("Create 3+3", contender.create(3, 3), baseline=kind.is_baseline)
            if not kind.is_baseline:
                with figures.attempt(f"large {pair}/{pairs}, at rest"):
                    if pair == 1:
                        at_rest.footprint(figures, contender.cluster)
                    at_rest.settled_commands(figures, contender.cluster)
            figures.add("Delete 3+3", contender.delete(), baseline=kind.is_baseline)


def repeat(figures: Figures, _pairs: int) -> None:
    """Twenty creates of 1+2 in a row, whatever --pairs says."""
    earlier = len(figures.failures)
    for run in range(1, CREATES_IN_A_ROW + 1):
        with figures.attempt(f"repeat {run}/{CREATES_IN_A_ROW}"), fresh_site() as site:
            figures.add("Create 1+2, in a row", WithWindlass(site).create(1, 2))
    figures.add(f"Failures in {CREATES_IN_A_ROW} creates", len(figures.failures) - earlier, unit="")
