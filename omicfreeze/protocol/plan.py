"""Resolve the methods that run in each cohort, and the contrasts that are tested."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from omicfreeze.errors import InputError, make_input_error, suggest_closest
from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.protocol.limits import MAX_PREDICTIONS
from omicfreeze.protocol.questions import COVARIATE_PAIR, find_default_pair, list_explanatory_pairs, list_layers
from omicfreeze.schemas.manifest import CURRENT_FORMAT, FrozenContrast, MethodSpec, Purpose
from omicfreeze.schemas.preparation import Step
from omicfreeze.schemas.protocol import REFERENCE_METHODS, Contrast, Protocol
from omicfreeze.schemas.summaries import CohortSummary
from omicfreeze.store import layout

SINGLE_LAYER_METHODS = ("single_linear", "single_neural")
IMPORTANCE_METHOD = "early_linear"
ABLATION_PREFIX = "late_fusion_without:"
PATHWAY_METHOD = "pathway_neural"
OMICS_BLEND = "blend_omics_only"
"""Runs beside `blend` in a cohort whose covariates `blend` receives."""


def _find_step_conflict(step: Step, protocol: Protocol, cohort: str, summary: CohortSummary) -> str | None:
    """Return why `step`, with explicit layers, would have no effect or mislead in `cohort`, or None."""
    spec = protocol.cohorts[cohort]
    origin = spec.like or spec.trained_on or cohort
    source = protocol.cohorts[origin]
    if step.step == "combat" and not (source.batch or source.synthetic if spec.trained_on else summary.batches > 1):
        return f'needs two or more batches in cohort {origin!r}. Set its batch = "COLUMN", or the method\'s `cohorts`.'
    for name, layer in source.layers.items():
        if name in step.layers and step.step == "drop_zeros" and (layer.transform == "clr" or layer.zeros == "missing"):
            return f"finds no zeros in layer {name!r}, whose `transform` or `zeros` has replaced them. Leave it out."
        if name in step.layers and step.combine == "sum" and (layer.transform or layer.scale in ("log2", "log10")):
            return (
                f'would add up logarithms in layer {name!r}. Set combine = "mean", or sum before any transform with '
                'the layer\'s `feature_pattern` and duplicates = "sum".'
            )
    return None


def _find_unprepared_method(protocol: Protocol, name: str) -> str | None:
    """Return the method that equals method `name` without its `prepare` steps, if the study can have one."""
    method, ignored = protocol.methods[name], {"prepare", "cohorts"}
    if not method.prepare:
        return None
    for other_name, other in sorted(protocol.methods.items()):
        if not other.prepare and other.model_dump(exclude=ignored) == method.model_dump(exclude=ignored):
            return other_name
    return None if method.layers or method.builtin in protocol.methods else method.builtin


def _make_protocol_error(code: str, message: str) -> InputError:
    return make_input_error(code, message, layout.PROTOCOL_FILE)


def _require_valid_names(key: str, names: Collection[str], valid_names: Collection[str], noun: str) -> None:
    for name in names:
        if name not in valid_names:
            advice = suggest_closest(name, list(valid_names)) or f" There are: {', '.join(sorted(valid_names))}."
            message = f"{key} names {name!r}, which is not a {noun} here.{advice}"
            raise _make_protocol_error(f"protocol.unknown_{noun}", message)


def check_names(protocol: Protocol) -> None:
    """Validate the method and cohort names of `protocol`, as far as possible without reading a source."""
    kinds = [name for name in protocol.design.methods if name.partition(":")[0] not in SINGLE_LAYER_METHODS]
    _require_valid_names("design.methods", kinds, [*BUILT_IN_METHODS, *protocol.methods], "method")
    for name, method in protocol.methods.items():
        # Names of later methods are not reserved, so that a new one cannot invalidate an existing protocol.
        if name in ("blend", *REFERENCE_METHODS) or ":" in name or name.startswith(("covariates_", "late_fusion_")):
            raise _make_protocol_error(
                "protocol.bad_name", f"methods.{name}: the name is reserved for a built-in method."
            )
        _require_valid_names(f"methods.{name}.cohorts", method.cohorts, protocol.cohorts, "cohort")
        if method.builtin is not None:
            _require_valid_names(f"methods.{name}.builtin", [method.builtin], BUILT_IN_METHODS, "method")
    if protocol.scrambling:
        supervised = [name for name, spec in protocol.cohorts.items() if spec.has_outcome]
        _require_valid_names("scrambling.cohorts", protocol.scrambling.cohorts, supervised, "cohort")
    for number, contrast in enumerate(protocol.contrasts, 1):
        _require_valid_names(f"contrasts.{number}.cohorts", contrast.cohorts, protocol.cohorts, "cohort")
        if contrast.a is not None and contrast.a == contrast.b:
            raise _make_protocol_error("protocol.bad_value", f"contrasts.{number} compares {contrast.a!r} with itself.")


def _list_builtin_methods(summary: CohortSummary, manifest_format: int) -> dict[str, MethodSpec]:
    """Return every built-in method that is available for the layers of `summary`, by name."""
    omics, covariates, noise = (list_layers(summary, role) for role in ("omics", "covariates", "noise"))
    methods = {kind: (kind, omics) for kind in BUILT_IN_METHODS}
    methods |= {f"{kind}:{layer}": (kind, (layer,)) for kind in SINGLE_LAYER_METHODS for layer in summary.layers}
    if len(omics) > 1:
        methods |= {ABLATION_PREFIX + layer: ("late_fusion", tuple(set(omics) - {layer})) for layer in omics}
    if covariates:
        methods["covariates_only"] = "early_linear" if manifest_format < 3 else "joint_linear", covariates
        methods["covariates_plus_omics"] = "late_fusion" if manifest_format < 3 else "joint_linear", covariates + omics
    if covariates and omics and manifest_format > 2:
        methods["blend"], methods[OMICS_BLEND] = ("blend", covariates + omics), ("blend", omics)
    if noise:
        methods["late_fusion_with_noise"] = "late_fusion", noise + omics
    return {key: MethodSpec(name=key, kind=kind, layers=tuple(sorted(names))) for key, (kind, names) in methods.items()}


def _list_analysis_contrasts(protocol: Protocol, cohort: str, summary: CohortSummary) -> list[tuple[str, str, Purpose]]:
    spec = protocol.cohorts[cohort]
    omics = list_layers(summary, "omics")
    pairs: list[tuple[str, str, Purpose]] = []
    if list_layers(summary, "covariates"):
        pairs.append((*COVARIATE_PAIR, "covariates"))
    if "layer_gain" in spec.analyses and len(omics) > 1:
        pairs += [("late_fusion", ABLATION_PREFIX + layer, "layer_gain") for layer in omics]
    if "noise_layer" in spec.analyses and list_layers(summary, "noise"):
        pairs.append(("late_fusion_with_noise", "late_fusion", "noise_layer"))
    return pairs


def _resolve_steps(
    protocol: Protocol, name: str, cohort: str, summary: CohortSummary, layers: Sequence[str]
) -> Iterator[Step]:
    """Yield method `name`'s steps with explicit layers. The default is all of `layers` except the covariates."""
    unshared = summary.transport.keys() - summary.layers.keys()
    for number, step in enumerate(protocol.methods[name].prepare, 1):
        key = f"methods.{name}.prepare.{number}"
        _require_valid_names(f"{key}.layers", step.layers, [*layers, *unshared], "layer")
        selected = step.layers or set(layers) - set(list_layers(summary, "covariates"))
        resolved = step.model_copy(update={"layers": tuple(layer for layer in layers if layer in selected)})
        if reason := _find_step_conflict(resolved, protocol, cohort, summary):
            raise _make_protocol_error("prepare.unsuited", f"{key}: {step.step} {reason}")
        if resolved.layers:
            yield resolved


def _resolve_declared_method(
    protocol: Protocol, name: str, cohort: str, summary: CohortSummary, code: dict[str, str]
) -> MethodSpec:
    method = protocol.methods[name]
    _require_valid_names(f"methods.{name}.layers", method.layers, [*summary.layers, *summary.transport], "layer")
    layers = tuple(sorted(summary.layers.keys() & (method.layers or list_layers(summary, "omics"))))
    keys = set() if method.builtin else {"estimator", "file", "object", "parameters"}
    keys |= {key for key in ("grid", "input") if getattr(method, key)}  # Manifests before format 3 have neither.
    return MethodSpec(
        name=name,
        kind=method.kind,
        layers=layers,
        parameters=method.model_dump(mode="json", include=keys),
        code=code,
        prepare=tuple(_resolve_steps(protocol, name, cohort, summary, layers)),
    )


def _apply_protocol_settings(protocol: Protocol, cohort: str, method: MethodSpec) -> MethodSpec:
    """Add the gene sets and scrambling fractions of `protocol` to `method`."""
    if method.kind == PATHWAY_METHOD:
        method = method.model_copy(update={"parameters": _get_gene_set_parameters(protocol)})
    table = protocol.scrambling
    if table and cohort in (table.cohorts or [cohort]) and method.name in (table.methods or [method.name]):
        method = method.model_copy(update={"scrambled": tuple(sorted(set(table.shares)))})
    return method


def _check_scrambling_size(
    protocol: Protocol, cohort: str, summary: CohortSummary, methods: Sequence[MethodSpec]
) -> None:
    count = summary.samples * protocol.design.repeats * sum(len(spec.layers) * len(spec.scrambled) for spec in methods)
    if count > MAX_PREDICTIONS:
        limit = f"the limit is {MAX_PREDICTIONS:,}. List fewer `shares` or `methods` under [scrambling]."
        raise _make_protocol_error(
            "cohort.too_large", f"cohort {cohort!r} would store {count:,} scrambled predictions, and {limit}"
        )


def _get_gene_set_parameters(protocol: Protocol) -> dict[str, str]:
    """Return the parameter that names the frozen gene sets of the first pathway analysis."""
    if not (names := [name for name, spec in protocol.mechanisms.items() if spec.kind == "pathways"]):
        message = (
            f'{PATHWAY_METHOD} takes its gene sets from a [mechanisms.NAME] table with kind = "pathways". Add one.'
        )
        raise _make_protocol_error("protocol.no_gene_sets", message)
    return {"gene_sets": layout.get_resource_file(min(names))}


def select_ever_primary(contrasts: Sequence[FrozenContrast]) -> list[FrozenContrast]:
    """Return the `contrasts` that are or were primary or part of a conclusion, which every amendment must keep."""
    return [
        contrast
        for contrast in contrasts
        if contrast.primary or contrast.across_cohorts or contrast.purpose == "former_primary"
    ]


def plan_methods(
    protocol: Protocol,
    cohort: str,
    summary: CohortSummary,
    plugin_pins: Mapping[str, dict[str, str]],
    former_contrasts: Sequence[FrozenContrast],
    manifest_format: int = CURRENT_FORMAT,
) -> tuple[MethodSpec, ...]:
    """Resolve the methods of `cohort`: those of the protocol, of its analyses and of `former_contrasts`."""
    if not summary.get_task().has_outcome:
        return ()
    analyses = protocol.cohorts[cohort].analyses
    names, builtin_names = set(protocol.design.methods), set(protocol.design.methods) - protocol.methods.keys()
    names |= {name for a, b, _ in _list_analysis_contrasts(protocol, cohort, summary) for name in (a, b)}
    names |= {name for contrast in former_contrasts if contrast.cohort == cohort for name in (contrast.a, contrast.b)}
    names |= {name for a, b, _ in list_explanatory_pairs(summary, builtin_names, manifest_format) for name in (a, b)}
    if any(contrast.a is None for contrast in _list_contrasts(protocol)):
        names |= set(find_default_pair(summary, builtin_names, manifest_format) or ())
    names |= {OMICS_BLEND} if "blend" in names else set()
    names |= {IMPORTANCE_METHOD} if "importance" in analyses else set()
    names |= {f"single_linear:{layer}" for layer in list_layers(summary, "noise") if "noise_layer" in analyses}
    by_layer = names.intersection(SINGLE_LAYER_METHODS) | ({"single_linear"} if "redundancy" in analyses else set())
    names |= {f"{kind}:{layer}" for kind in by_layer for layer in list_layers(summary, "omics")}
    names -= protocol.methods.keys()
    specs = {name: spec for name, spec in _list_builtin_methods(summary, manifest_format).items() if name in names}
    for name, method in protocol.methods.items():
        if not method.cohorts or cohort in method.cohorts:
            specs[name] = _resolve_declared_method(protocol, name, cohort, summary, plugin_pins.get(name, {}))
    planned = tuple(
        _apply_protocol_settings(protocol, cohort, spec) for _, spec in sorted(specs.items()) if spec.layers
    )
    if not planned:
        raise _make_protocol_error("protocol.no_method", f"none of design.methods can run in cohort {cohort!r}.")
    _check_scrambling_size(protocol, cohort, summary, planned)
    return planned


def _can_be_primary(protocol: Protocol, cohort: str, contrast: Contrast) -> bool:
    spec = protocol.cohorts[cohort]
    if spec.role == "control" or spec.exploratory is not None:
        return False
    return spec.trained_on is None or cohort in contrast.cohorts


def _list_contrasts(protocol: Protocol) -> list[Contrast]:
    """Return the contrasts of `protocol`, with the default one if none is primary."""
    is_declared = any(contrast.primary or contrast.a is None for contrast in protocol.contrasts)
    return [*protocol.contrasts, *([] if is_declared else [Contrast()])]


def _list_summarized_cohorts(
    protocol: Protocol, number: int, contrast: Contrast, pairs: Mapping[str, tuple[str, str]]
) -> set[str]:
    """Return the cohorts of `pairs` that the table `contrast` summarises: those that share their pair with another."""
    eligible = {c: p for c, p in pairs.items() if contrast.across_cohorts and _can_be_primary(protocol, c, contrast)}
    counts = Counter(eligible.values())
    if contrast.across_cohorts and max(counts.values(), default=0) < 2:
        message = (
            f"contrasts.{number}.across_cohorts needs two or more cohorts with the same pair of methods, and there are "
            f"{max(counts.values(), default=0)}. Controls and exploratory cohorts never count, and a holdout counts "
            "only if `cohorts` names it."
        )
        raise _make_protocol_error("protocol.bad_value", message)
    return {cohort for cohort, pair in eligible.items() if counts[pair] > 1}


def iter_declared_contrasts(
    protocol: Protocol,
    summaries: Mapping[str, CohortSummary],
    methods: Mapping[str, Collection[str]],
    manifest_format: int,
) -> Iterator[tuple[FrozenContrast, Contrast]]:
    """Yield each declared or default contrast of each cohort, with the table that declares it."""
    all_methods = {name for names in methods.values() for name in names}
    declared_pairs = {frozenset((contrast.a, contrast.b)) for contrast in protocol.contrasts}
    builtin_names = set(protocol.design.methods) - protocol.methods.keys()
    for number, contrast in enumerate(_list_contrasts(protocol), 1):
        if contrast.a is None or contrast.b is None:
            cohorts = [cohort for cohort in contrast.cohorts or methods if methods[cohort]]
            # Before format 3, the pair could also come from an analysis or an earlier freeze.
            candidates = {cohort: builtin_names if manifest_format > 2 else methods[cohort] for cohort in cohorts}
            defaults = {name: find_default_pair(summaries[name], candidates[name], manifest_format) for name in cohorts}
            is_implicit = number > len(protocol.contrasts)
            pairs = {c: p for c, p in defaults.items() if p and not (is_implicit and frozenset(p) in declared_pairs)}
            if not pairs and not is_implicit:
                advice = "Set `a` and `b`, or list joint_linear and best_layer in design.methods."
                raise _make_protocol_error("protocol.no_method", f"contrasts.{number} has no default pair. {advice}")
        else:
            pair = (contrast.a, contrast.b)
            _require_valid_names(f"contrasts.{number}", pair, all_methods, "method")
            eligible = [cohort for cohort, names in methods.items() if set(pair) <= set(names)]
            pairs = dict.fromkeys(contrast.cohorts or eligible or methods, pair)
        summarized = _list_summarized_cohorts(protocol, number, contrast, pairs)
        for cohort, (a, b) in pairs.items():
            _require_valid_names(f"contrasts.{number}, in cohort {cohort!r},", (a, b), methods[cohort], "method")
            primary = contrast.primary and _can_be_primary(protocol, cohort, contrast) and cohort not in summarized
            planned = FrozenContrast(
                cohort=cohort, a=a, b=b, primary=primary, purpose="registered", margin=contrast.margin
            )
            yield planned.model_copy(update={"across_cohorts": cohort in summarized}), contrast


def plan_contrasts(
    protocol: Protocol,
    summaries: Mapping[str, CohortSummary],
    methods: Mapping[str, Collection[str]],
    former_contrasts: Sequence[FrozenContrast],
    manifest_format: int = CURRENT_FORMAT,
) -> tuple[FrozenContrast, ...]:
    """Resolve the registered contrasts, those of analyses and earlier freezes, and the context contrasts."""
    if protocol.scrambling:
        all_methods = {name for names in methods.values() for name in names}
        _require_valid_names("scrambling.methods", protocol.scrambling.methods, all_methods, "method")
    valid_names = {name for summary in summaries.values() for name in _list_builtin_methods(summary, manifest_format)}
    valid_names |= {*BUILT_IN_METHODS, *protocol.methods}
    _require_valid_names("design.methods", protocol.design.methods, valid_names, "method")
    declared = list(iter_declared_contrasts(protocol, summaries, methods, manifest_format))
    planned: dict[tuple[str, str, str], FrozenContrast] = {}
    for contrast, _ in sorted(
        declared, key=lambda pair: (pair[0].primary, pair[0].across_cohorts, pair[0].margin or 0)
    ):
        planned[contrast.cohort, contrast.a, contrast.b] = contrast

    def add_contrast(cohort: str, a: str, b: str, purpose: Purpose) -> None:
        existing = planned.get((cohort, a, b))
        redundant = a == b or (purpose == "context" and (existing or (cohort, b, a) in planned))
        if (
            not redundant
            and {a, b} <= set(methods.get(cohort, ()))
            and not (existing and (existing.primary or existing.across_cohorts))
        ):
            margin = existing.margin if existing else None
            planned[cohort, a, b] = FrozenContrast(
                cohort=cohort, a=a, b=b, primary=False, purpose=purpose, margin=margin
            )

    builtin_names = set(protocol.design.methods) - protocol.methods.keys()
    for cohort, summary in summaries.items():
        pairs = list_explanatory_pairs(summary, builtin_names, manifest_format)
        unlisted = [(a, b, purpose) for a, b, purpose in pairs if (cohort, a, b) not in planned]
        for a, b, purpose in unlisted + _list_analysis_contrasts(protocol, cohort, summary):
            add_contrast(cohort, a, b, purpose)
    for former in former_contrasts:
        add_contrast(former.cohort, former.a, former.b, "former_primary")
    for name, cohort in product(sorted(protocol.methods), methods):
        add_contrast(cohort, name, _find_unprepared_method(protocol, name) or name, "context")
    for primary_method in sorted({contrast.a for contrast, table in declared if table.primary}):
        for cohort, other in ((cohort, other) for cohort, names in methods.items() for other in names):
            add_contrast(cohort, primary_method, other, "context")
    summarized = {
        (c.cohort, c.a, c.b) for c in (*(each for each, _ in declared), *former_contrasts) if c.across_cohorts
    }
    planned |= {key: planned[key].model_copy(update={"across_cohorts": True}) for key in summarized & planned.keys()}
    return tuple(sorted(planned.values(), key=lambda c: (c.cohort, not c.primary, c.purpose == "context", c.a, c.b)))
