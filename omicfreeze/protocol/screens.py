"""Expand the screens of a protocol into cohorts, and collapse them again.

`verify` repeats the expansion from the values and exclusions that a manifest records, so these rules are part of
format 3.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import MAX_COHORTS, MAX_NAME_LENGTH, Record
from omicfreeze.schemas.screens import ExclusionCode, Screen, ScreenMember
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.layout import PROTOCOL_FILE

SEPARATOR = ":"
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""Control characters, line separators and the marks that reorder text."""
_DIGEST_LENGTH = 10


def make_member_name(screen: str, member: ScreenMember, *, is_ambiguous: bool = False) -> str:
    """Return `SCREEN:VALUE:COLUMN`. A name that is unsafe, too long or `is_ambiguous` ends in a digest of its parts."""
    parts = [screen, *(part for part in (member.value, member.column) if part is not None)]
    name = SEPARATOR.join(parts)
    if not is_ambiguous and len(name) <= MAX_NAME_LENGTH and not _UNSAFE_CHARACTERS.search(name):
        return name
    prefix = _UNSAFE_CHARACTERS.sub(" ", name)[: MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]
    return f"{prefix}~{hash_bytes(chr(0).join(parts).encode())[:_DIGEST_LENGTH]}"


def list_screen_names(protocol: Protocol) -> list[str]:
    """Return the tables of an unexpanded `protocol` that stand for many cohorts, each after the one that it names."""
    specs = protocol.cohorts
    own_screens = {name for name, spec in specs.items() if spec.is_screen}
    names = [name for name, spec in specs.items() if spec.is_screen or (spec.like or spec.trained_on) in own_screens]
    return sorted(names, key=lambda name: (bool(specs[name].like or specs[name].trained_on), name))


def _list_own_members(name: str, spec: CohortSpec, values: Sequence[str]) -> list[ScreenMember]:
    columns = spec.outcome.columns if spec.outcome else ()
    _require_cohort_count(name, max(len(values), 1) * max(len(columns), 1))
    skipped = set(map(str.casefold, spec.skip))
    return [
        ScreenMember(
            value=value,
            column=column,
            exclusion="skipped" if skipped & {(part or "").casefold() for part in (value, column)} else None,
        )
        for value, column in product(values if spec.for_each else [None], columns or [None])
    ]


def _require_cohort_count(name: str, count: int) -> None:
    if count > MAX_COHORTS:
        message = f"cohorts.{name} makes {count:,} cohorts, and the limit of a study is {MAX_COHORTS:,}."
        raise make_input_error("protocol.too_large", f"{message} Select fewer, as with `where`.", PROTOCOL_FILE)


def _pair_members(
    spec: CohortSpec, members: list[ScreenMember], origin: Screen
) -> Iterator[tuple[ScreenMember, str | None]]:
    """Yield each member of a variant or holdout with its cohort in `origin`, matched on the keys that both have."""
    has_values = bool(spec.for_each and origin.declaration.for_each)
    has_columns = all(each.outcome and each.outcome.columns for each in (spec, origin.declaration))

    def make_key(member: ScreenMember) -> tuple[str, str]:
        return (member.value or "").casefold() * has_values, (member.column or "") * has_columns

    origin_names: dict[tuple[str, str], list[str | None]] = defaultdict(list)
    for name, member in origin.members.items():
        origin_names[make_key(member)].append(name)
    for member in members:
        for origin_name in origin_names.get(make_key(member)) or [None]:
            source = origin.members[origin_name] if origin_name else ScreenMember(exclusion="no_origin")
            exclusion = member.exclusion or ("no_origin" if source.exclusion else None)
            value, column = member.value or source.value, member.column or source.column
            yield ScreenMember(value=value, column=column, exclusion=exclusion), origin_name


def _make_member_spec(screen: str, spec: CohortSpec, member: ScreenMember, origin: str | None) -> CohortSpec:
    fields: dict[str, object] = {"screen": screen, "for_each": None, "skip": ()}
    if spec.for_each and spec.samples:
        where = {
            key: values for key, values in spec.samples.where.items() if key.casefold() != spec.for_each.casefold()
        }
        fields["samples"] = spec.samples.model_copy(update={"where": where | {spec.for_each: (member.value,)}})
    if spec.outcome and spec.outcome.columns:
        fields["outcome"] = spec.outcome.model_copy(update={"column": member.column, "columns": ()})
    if origin:
        fields["like" if spec.like else "trained_on"] = origin
    return spec.model_copy(update=fields)


def expand_screens(
    declared: Protocol, values: Mapping[str, Sequence[str]], exclusions: Mapping[str, ExclusionCode]
) -> Protocol:
    """Replace each screen of `declared` by its cohorts, also where another table lists it.

    Parameters
    ----------
    declared : Protocol
        A protocol as it was parsed.
    values : mapping of str to sequence of str
        The values of the `for_each` column, by the name of the table.
    exclusions : mapping of str to str
        The reason of each member whose data do not allow it to run, by cohort name.

    Returns
    -------
    Protocol
        With `screens` set. Names and references are not validated.
    """
    if not (screen_names := list_screen_names(declared)):
        return declared
    cohorts = {name: spec for name, spec in declared.cohorts.items() if name not in screen_names}
    screens: dict[str, Screen] = {}
    used_names = set(map(str.casefold, declared.cohorts))
    for screen in screen_names:
        spec, members = declared.cohorts[screen], {}
        own_members = _list_own_members(screen, spec, sorted(values.get(screen, ())))
        origin = screens.get(spec.like or spec.trained_on or "")
        pairs = _pair_members(spec, own_members, origin) if origin else ((member, None) for member in own_members)
        for member, origin_name in pairs:
            is_ambiguous = make_member_name(screen, member).casefold() in used_names
            used_names.add((name := make_member_name(screen, member, is_ambiguous=is_ambiguous)).casefold())
            members[name] = member.model_copy(update={"exclusion": member.exclusion or exclusions.get(name)})
            if members[name].exclusion is None:
                cohorts[name] = _make_member_spec(screen, spec, member, origin_name)
            _require_cohort_count(screen, len(cohorts))
        screens[screen] = Screen(declaration=spec, members=dict(sorted(members.items())))

    def expand_names(names: Sequence[str]) -> tuple[str, ...]:
        expanded = (each for name in names for each in (screens[name].cohorts if name in screens else [name]))
        return tuple(dict.fromkeys(expanded))

    fields = {"cohorts": dict(sorted(cohorts.items())), "screens": dict(sorted(screens.items()))}
    return _map_cohort_lists(declared, expand_names).model_copy(update=fields)


def expand_as_frozen(declared: Protocol, frozen: Protocol) -> Protocol:
    """Expand `declared` without its sources, by the values and the data-dependent exclusions that `frozen` records."""
    values = {
        name: list({each.value or "" for each in screen.members.values()}) for name, screen in frozen.screens.items()
    }
    exclusions = {
        name: member.exclusion
        for screen in frozen.screens.values()
        for name, member in screen.members.items()
        if member.exclusion and member.exclusion not in ("skipped", "no_origin")
    }
    return expand_screens(declared, values, exclusions)


def collapse_screens(protocol: Protocol) -> Protocol:
    """Invert `expand_screens`. A list that has every cohort of a screen names the screen instead."""
    if not protocol.screens:
        return protocol
    members = {name: screen.cohorts for name, screen in protocol.screens.items()}

    def collapse_names(names: Sequence[str]) -> tuple[str, ...]:
        complete = [screen for screen, cohorts in members.items() if set(cohorts) <= set(names)]
        screen_by_cohort = {cohort: screen for screen in complete for cohort in members[screen]}
        return tuple(dict.fromkeys(screen_by_cohort.get(name, name) for name in names))

    cohorts = {name: spec for name, spec in protocol.cohorts.items() if spec.screen is None}
    cohorts |= {name: screen.declaration for name, screen in protocol.screens.items()}
    fields = {"cohorts": dict(sorted(cohorts.items())), "screens": {}}
    return _map_cohort_lists(protocol, collapse_names).model_copy(update=fields)


def _map_cohort_lists(protocol: Protocol, convert: Callable[[Sequence[str]], tuple[str, ...]]) -> Protocol:
    """Apply `convert` to the key `cohorts` of each method, contrast and top-level table, such as `[scrambling]`."""

    def map_table(table: object) -> object:
        names = getattr(table, "cohorts", None)
        if isinstance(table, Record) and isinstance(names, tuple) and names:
            return table.model_copy(update={"cohorts": convert(names)})
        return table

    fields = {key: map_table(table) for key, table in protocol}
    fields["methods"] = {name: map_table(method) for name, method in protocol.methods.items()}
    fields["contrasts"] = tuple(map(map_table, protocol.contrasts))
    return protocol.model_copy(update=fields)


def check_screens(protocol: Protocol) -> None:
    """Reject an expanded `protocol` if a `skip` matches nothing, or a holdout has no outcome to pair with."""
    for name, screen in protocol.screens.items():
        spec = screen.declaration
        parts = [part for member in screen.members.values() for part in (member.value, member.column) if part]
        for value in sorted(value for value in spec.skip if value.casefold() not in map(str.casefold, parts)):
            message = f"cohorts.{name}.skip lists {value!r}, which is not in the screen.{suggest_closest(value, parts)}"
            raise make_input_error("protocol.bad_reference", message, PROTOCOL_FILE)
        if spec.outcome and not spec.outcome.columns and any(member.column for member in screen.members.values()):
            message = f"cohorts.{name} is trained on {spec.trained_on!r}, so it needs `outcome.columns` too."
            raise make_input_error("protocol.bad_reference", f"{message} Columns are paired by name.", PROTOCOL_FILE)
