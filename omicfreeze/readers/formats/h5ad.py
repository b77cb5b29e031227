"""Read AnnData, as a file or as a modality of a MuData file: `obs` as a sample table, and one matrix as a layer."""

from pathlib import Path
from typing import Any

import pandas as pd

from omicfreeze.arrays import Matrix
from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers import hdf5, limits
from omicfreeze.readers.annotated import FrameTable, NumericTable, copy_rows
from omicfreeze.readers.table import Reader, Table, TableEntry, format_examples
from omicfreeze.readers.unsupported import make_unsupported_error
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer


def _read_element(element: Any, file_name: str) -> Any:
    return hdf5.import_extra("anndata.io", file_name).read_elem(element)


def _check_anndata(file: Any, file_name: str) -> None:
    if "obs" in file:
        return
    description, function = "an HDF5 file that is not AnnData, MuData, BIOM or GCTX", "the program that wrote it"
    if "row_attrs" in file:
        description, function = "a Loom file", "anndata.io.read_loom()"
    elif "matrix/barcodes" in file:
        description, function = "a Cell Ranger matrix", "scanpy.read_10x_h5()"
    elif "PYTABLES_FORMAT_VERSION" in file.attrs:
        description, function = "a pandas HDFStore", "pandas.read_hdf()"
    raise make_unsupported_error(description, f"Load it with {function}, and write .h5ad, Parquet or CSV", file_name)


def _select_group(file: Any, file_name: str, modality: str | None) -> tuple[Any, Dialect]:
    """Return the HDF5 group of the AnnData object, and the resolved dialect."""
    if "mod" not in file:
        _check_anndata(file, file_name)
        return file, Dialect(format="h5ad", decimal=".")
    modalities = list(file["mod"])
    if modality is None and len(modalities) == 1:
        modality = modalities[0]
    if modality not in modalities:
        message = f"has the modalities {', '.join(map(repr, modalities))}. Set `modality` to the one to read."
        raise make_input_error("table.modality", message + suggest_closest(modality or "", modalities), file_name)
    return file["mod"][modality], Dialect(format="h5mu", decimal=".", modality=modality)


def _list_matrices(group: Any) -> list[str]:
    names = ["X", *(f"layers/{name}" for name in group.get("layers", ())), "raw/X"]
    return [name for name in names if name in group and group[name].attrs.get("encoding-type") != "null"]


def _select_matrix(group: Any, file_name: str, element: str | None) -> str:
    """Return `element`, which defaults to `X`, or else to the only other matrix."""
    names = _list_matrices(group)
    if not names:
        message = "has no `X`, `layers` or `raw`, so it can only be a sample table."
        raise make_input_error("layer.no_features", message, file_name)
    if element is None and (names[0] == "X" or len(names) == 1):
        return names[0]
    if element not in names:
        message = f"has the matrices {format_examples(names, 10)}. Set `element` to the one to read."
        raise make_input_error("table.element", message + suggest_closest(element or "", names), file_name)
    return element


def _open_obs(file: Any, file_name: str, dialect: Dialect) -> Table:
    """Return `obs`. That of a MuData file also has the columns of each modality, named `modality:column`."""
    if "mod" not in file or dialect.modality is not None:
        group, resolved = _select_group(file, file_name, dialect.modality)
        return FrameTable(_read_element(group["obs"], file_name), file_name, resolved)
    obs = _read_element(file["obs"], file_name)
    for modality, group in file["mod"].items():
        modality_obs = _read_element(group["obs"], file_name).add_prefix(f"{modality}:")
        if not modality_obs.index.equals(obs.index):
            modality_obs = modality_obs.reindex(obs.index)
        modality_obs = modality_obs.drop(columns=obs.columns, errors="ignore")
        obs = pd.concat([obs, modality_obs], axis=1).rename_axis(obs.index.name)
    return FrameTable(obs, file_name, Dialect(format="h5mu", decimal="."))


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    with hdf5.open_hdf5(path, file_name) as file:
        if not isinstance(dialect, Layer):
            return _open_obs(file, file_name, dialect)
        group, resolved = _select_group(file, file_name, dialect.modality)
        element = _select_matrix(group, file_name, dialect.element)
        node = group[element].name
        row_count, column_count = getattr(file[node], "shape", None) or file[node].attrs["shape"]
        limits.check_shape(int(row_count), int(column_count), file_name)
        obs = _read_element(group["obs"], file_name)
        var = _read_element(group["raw/var" if element == "raw/X" else "var"], file_name)

    def fill_values(output: Matrix) -> None:
        with hdf5.open_hdf5(path, file_name) as file:
            is_sparse = "shape" in file[node].attrs
            copy_rows(_read_element(file[node], file_name).tocsr() if is_sparse else file[node], output)

    resolved = resolved.model_copy(update={"element": element})
    return NumericTable(obs, var, fill_values, dialect, file_name, resolved)


def _list_tables(path: Path, file_name: str, _: Dialect) -> list[TableEntry]:
    entries = [TableEntry(is_annotation=True)]
    with hdf5.open_hdf5(path, file_name) as file:
        _check_anndata(file, file_name)
        for modality, group in file.get("mod", {"": file}).items():
            keys, elements = {"modality": modality} if modality else {}, _list_matrices(group)
            if elements[:1] == ["X"]:
                entries.append(TableEntry(keys, modality, is_annotation=False))
                continue
            for element in elements:
                name = f"{modality}_{element.removeprefix('layers/').removesuffix('/X')}".lstrip("_")
                entries.append(TableEntry(keys | {"element": element}, name, is_annotation=False))
    return entries


READER = Reader(
    open_table=_open_table, suffixes=(".h5ad",), magic=hdf5.MAGIC + rb"|MuData \(", list_tables=_list_tables
)
