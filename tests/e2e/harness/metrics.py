"""Reads Prometheus's text with its own client."""

from prometheus_client.parser import text_string_to_metric_families


def samples(text: str, **labels: str) -> dict[str, float]:
    """By name without `windlass_`, of the series that have these labels."""
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {it.name.removeprefix("windlass_"): it.value for it in found if labels.items() <= it.labels.items()}
