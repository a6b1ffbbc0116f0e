"""What a user can say about a table. Each field is a flag and a key of a config file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


def doc(text: str) -> Meta:
    """A setting's line in --help."""
    return Meta(description=text)


class TableOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read a table. Lines, rows and columns count from 1, and ranges include both ends.

    Example:
        >>> jaxrc.tables.TableOptions(by="fund", columns=["return"], rows=["1-600"]).missing
        'auto'
    """

    label: Annotated[str | None, doc("The column that holds y, by name or number.")] = None
    by: Annotated[
        str | None, doc("In a long table, the column that names each row's strategy or model.")
    ] = None
    columns: Annotated[
        list[str] | None, doc("Read only these columns: names, numbers or ranges such as 2-5.")
    ] = None
    drop_columns: Annotated[
        list[str] | None, doc("Leave out these columns: names, numbers or ranges.")
    ] = None
    rows: Annotated[
        list[str] | None, doc("Read only these rows, counted from below the header: 1-100,201-.")
    ] = None
    lines: Annotated[
        str | None, doc("The lines of a text file or sheet that hold the table and header: 4-1140.")
    ] = None
    header: Annotated[
        Literal["auto", "yes", "no"], doc("Whether a text table starts with a row of column names.")
    ] = "auto"
    first_column: Annotated[
        Literal["auto", "labels", "data"],
        doc("Whether the leading column labels the rows or is data."),
    ] = "auto"
    missing: Annotated[
        Literal["auto", "refuse", "keep", "drop-rows", "drop-columns", "zero", "mean"],
        doc("What to do about missing values. auto keeps them in a haircut, and else refuses."),
    ] = "auto"
    missing_codes: Annotated[
        list[float] | None,
        doc("Numbers that stand for a missing value: --missing-codes=-99.99,-999."),
    ] = None
    keep_codes: Annotated[
        bool, doc("Take values that look like such codes, as -999 does, for data.")
    ] = False
    array: Annotated[str | None, doc("The array to read from an NPZ file.")] = None
    sheet: Annotated[str | None, doc("The sheet to read from a workbook.")] = None
    separator: Annotated[
        Literal["auto", "comma", "semicolon", "tab", "pipe", "space"],
        doc("What separates the cells of a text file."),
    ] = "auto"
    decimal: Annotated[
        Literal["auto", "point", "comma"], doc("The decimal mark of a text file.")
    ] = "auto"
    encoding: Annotated[str, doc("The encoding of a text file, such as cp1252 or utf-16.")] = (
        "utf-8-sig"
    )
    input_format: Annotated[
        Literal["auto", "text", "gzip", "excel", "parquet", "jsonl", "arff", "npy", "npz"],
        doc("The kind of file. auto goes by the extension, and otherwise means text."),
    ] = "auto"
