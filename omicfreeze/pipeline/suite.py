"""`suite`: write the protocol of a packaged suite."""

from pathlib import Path

from omicfreeze.protocol.loading import parse_protocol
from omicfreeze.registry.suite import read_suite_protocol
from omicfreeze.schemas.sources import list_sources
from omicfreeze.store.destinations import write_protocol


def write_suite(study: Path, name: str) -> Path:
    return write_protocol(study, read_suite_protocol(name))


def list_suite_credits(name: str) -> dict[tuple[str, str], list[str]]:
    """Return the cohorts of the suite `name` by the citation and the licence of their sources."""
    cohorts: dict[tuple[str, str], list[str]] = {}
    for (_, cohort, _), source in list_sources(parse_protocol(read_suite_protocol(name).encode())).items():
        if source.citation and source.licence:
            cohorts.setdefault((source.citation, source.licence), []).append(cohort)
    return {credit: list(dict.fromkeys(names)) for credit, names in cohorts.items()}
