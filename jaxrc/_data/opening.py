"""Chooses how a table reaches the device."""

from jaxrc._core.errors import InputError
from jaxrc._core.types import Scalar
from jaxrc._data.matrix import Matrix, Source
from jaxrc._data.resident import load
from jaxrc._data.sample import Sample
from jaxrc._data.stream import Stream, worth_streaming


def open_matrix(sample: Sample, centre: bool) -> tuple[Matrix, Scalar]:
    """The sample's table and the unit of its entries. `centre` allows a constant off each row.

    Rows of padding hold zeros.
    """
    if isinstance(sample.x, Source):
        if sample.traced:
            raise InputError("a stream or a sparse table cannot go under a JAX transform")
        return sample.x.open(centre)
    if not sample.traced and worth_streaming(sample.table):
        return Stream.of_array(sample.padded(sample.table)).open(centre)
    return load(sample.table, centre, (sample.height,))
