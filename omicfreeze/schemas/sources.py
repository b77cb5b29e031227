"""List the sources of a protocol's cohorts and mechanism analyses."""

from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import Pin

type SourceLocation = tuple[str, str, str]
"""`cohorts` or `mechanisms`, the name of the table, and the key of the source."""


def list_cohort_sources(spec: CohortSpec) -> dict[str, Source]:
    """Return the sources of `spec` by their keys in `CohortSummary.sources`."""
    if spec.samples is None:
        return {}
    joins = {f"join.{index}": join for index, join in enumerate(spec.samples.join)}
    layers: dict[str, Source] = {}
    for name, layer in spec.layers.items():
        layers |= {
            f"layers.{name}": layer,
            **{f"layers.{name}.append.{i}": file for i, file in enumerate(layer.append)},
        }
    return {"samples": spec.samples, **joins, **layers}


def list_pinned_sources(protocol: Protocol, manifest: Manifest) -> dict[SourceLocation, tuple[Source, Pin]]:
    """Return each source of `protocol` with its pin in `manifest`, by location."""
    pins = get_source_pins(manifest)
    return {location: (source, pins[location]) for location, source in list_sources(protocol).items()}


def list_sources(protocol: Protocol) -> dict[SourceLocation, Source]:
    return {
        ("cohorts", name, key): source
        for name, spec in protocol.cohorts.items()
        for key, source in list_cohort_sources(spec).items()
    } | {
        ("mechanisms", name, key): source
        for name, mechanism in protocol.mechanisms.items()
        for key, source in mechanism.get_sources().items()
    }


def get_source_pins(manifest: Manifest) -> dict[SourceLocation, Pin]:
    pins: dict[SourceLocation, Pin] = {}
    for name, cohort in manifest.cohorts.items():
        pins |= {("cohorts", name, key): pin for key, pin in cohort.summary.sources.items()}
    for name, analysis in manifest.mechanisms.items():
        pins |= {("mechanisms", name, key): pin for key, pin in analysis.sources.items()}
    return pins
