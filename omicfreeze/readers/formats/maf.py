"""Read a Mutation Annotation Format (MAF) table as a 0/1 matrix of samples by genes."""

from itertools import takewhile

import numpy as np
import pandas as pd

from omicfreeze.arrays import Bools, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.annotated import NumericTable
from omicfreeze.readers.cells import MISSING_MARKERS
from omicfreeze.readers.labels import format_value_counts
from omicfreeze.readers.layouts import Layout
from omicfreeze.readers.long_tables import read_columns, report_blank_ids, require_column
from omicfreeze.readers.sheets import CELL_DELIMITER, Sheet, is_preamble
from omicfreeze.readers.table import Table, format_examples
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

_COLUMN_SETS = (
    ("Tumor_Sample_Barcode", "Hugo_Symbol", "Variant_Classification"),
    ("DepMap_ID", "Hugo_Symbol", "Variant_Classification"),
    ("sample", "gene", "effect", "start"),  # UCSC Xena
    ("Sample_ID", "gene", "effect", "start"),
)
"""The columns of the sample, the gene and the variant class, then any that tell the format from a long table."""
_SEQUENCED_SAMPLES = "#sequenced_samples:"
_NONSYNONYMOUS_CLASSES = (
    *("Frame_Shift_Del", "Frame_Shift_Ins", "In_Frame_Del", "In_Frame_Ins", "Missense_Mutation"),
    *("Nonsense_Mutation", "Nonstop_Mutation", "Splice_Site", "Translation_Start_Site"),
)
_OTHER_CLASS = (
    r"|silent|intron|[35]'(utr|flank)|igr|(linc)?rna|targeted_region|splice_region|unknown|fusion|na"
    r"|de_novo_start_\w+|(start|stop)_codon_\w+"
)


def _find_column_set(table: Table) -> tuple[str, ...]:
    return next((names for names in _COLUMN_SETS if all(table.find_column(name) is not None for name in names)), ())


def _mask_counted_variants(classes: pd.Series[str], layer: Layer, file_name: str) -> Bools:
    is_counted = classes.str.lower().isin([name.lower() for name in layer.variant_classes or _NONSYNONYMOUS_CLASSES])
    other_classes = classes[~is_counted].drop_duplicates()
    unknown_classes = other_classes[~other_classes.str.lower().str.fullmatch(_OTHER_CLASS)].tolist()
    if unknown_classes and not layer.variant_classes:
        problem = f"has variant classes that are not in the MAF specification: {format_examples(unknown_classes)}"
    elif not is_counted.any():
        problem = "has no variant of a counted class"
    else:
        return is_counted.to_numpy()
    message = f"{problem}. Set `variant_classes` to those to count. The file has {format_value_counts(classes, 20)}."
    raise make_input_error("layer.variant_classes", message, file_name)


def _read_sequenced_samples(table: Table) -> list[str]:
    """Return the samples that a cBioPortal comment declares, which include those without a variant."""
    comments = [text for _, text in takewhile(is_preamble, table.iter_rows())] if isinstance(table, Sheet) else []
    lists = [text.removeprefix(_SEQUENCED_SAMPLES) for text in comments if text.startswith(_SEQUENCED_SAMPLES)]
    return " ".join(lists).replace(CELL_DELIMITER, " ").split()


def _convert_table(table: Table, layer: Dialect) -> Table:
    if not isinstance(layer, Layer):
        return table
    sample_column, gene_column, class_column, *_ = _find_column_set(table)
    id_columns, gene_column = layer.id_columns or (sample_column,), layer.feature_id or gene_column
    keys = [*(("id", column) for column in id_columns), ("feature_id", gene_column), ("format", class_column)]
    columns = [cells.to_pandas() for cells in read_columns(table, [require_column(table, *key) for key in keys])]
    has_id = ~np.any([cells.isin(MISSING_MARKERS.difference(layer.levels)) for cells in columns[:-2]], axis=0)
    *id_cells, genes, classes = (cells[has_id].astype(str) for cells in columns)
    is_counted = _mask_counted_variants(classes, layer, table.file_name)
    has_gene = ~genes.isin([*MISSING_MARKERS, "Unknown", ".", "0"]).to_numpy()
    if id_columns == (sample_column,):
        id_cells = [pd.concat([*id_cells, pd.Series(_read_sequenced_samples(table), dtype=str)])]
    sample_codes, sample_keys = pd.MultiIndex.from_arrays(id_cells).factorize()
    gene_codes, gene_ids = genes[is_counted & has_gene].factorize()

    def fill_values(output: Matrix) -> None:
        output[:] = 0
        output[sample_codes[: len(genes)][is_counted & has_gene], gene_codes] = 1

    message = f"A gene is 1 if it has any of the {len(gene_codes):,} counted variants."
    if not is_counted.all():
        message += f" Not counted (see `variant_classes`): {format_value_counts(classes[~is_counted])}."
    if blank_count := int((is_counted & ~has_gene).sum()):
        message += f" Variants with no gene, which are left out: {blank_count:,}."
    if layer.blanks is None:
        message += ' A sample with no row lacks the layer. If every sample was sequenced, set blanks = "zero".'
    return NumericTable(
        pd.DataFrame(list(sample_keys), columns=id_columns).set_index(id_columns[0]),
        pd.DataFrame(index=pd.Index(gene_ids, name=gene_column)),
        fill_values,
        layer,
        table.file_name,
        table.dialect.model_copy(update={"format": "maf", "decimal": "."}),
        [Note(code="layer.variants", message=message), *report_blank_ids(int((~has_id).sum()))],
    )


READER = Layout(
    is_match=lambda table: bool(_find_column_set(table)),
    convert_table=_convert_table,
    suffixes=(".maf",),
)
