"""NetCDF 4 by the CF conventions, with a map's axes last, where GDAL looks for them."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.exports.contents import Contents, Encoding, Variable
from distlin._io.exports.image import map_dims
from distlin._io.geometry import is_geometry
from distlin._io.nodes import grid_mappings, is_status
from distlin._io.sources.files import library
from distlin._io.sources.libraries import netcdf_alone

_CHUNK_ENTRIES = 2**18
_CACHE_BYTES = 2**22  # for each variable


class NetcdfWriter:
    def __init__(self, contents: Contents) -> None:
        self._netcdf = library("netCDF4", "netcdf", contents.target, "writing")
        self._contents, self._map = contents, map_dims(contents)
        self._encodings = {v.name: Encoding.of(v.dtype, v.encoding) for v in contents.variables}
        for variable in contents.variables:
            if variable.dtype.kind == "c":
                raise contents.refusal(
                    f"{variable.name} is complex, which CF is not; store its real and imaginary "
                    "parts, or write .zarr"
                )
        try:  # The library judges names and attributes.
            with self._defined(uuid.uuid4().hex, diskless=True):
                pass
        except (RuntimeError, AttributeError, TypeError, ValueError) as error:
            raise contents.refusal(str(error)) from error

    def write(self, path: Path) -> None:
        with self._defined(path) as file:
            for variable in self._contents.variables:
                encoding = self._encodings[variable.name]
                for region, values in variable.pieces(self._order(variable), encoding):
                    with netcdf_alone():
                        file[variable.name][region or ...] = values

    def _order(self, variable: Variable) -> list[str]:
        is_map = set(self._map) <= set(variable.dims) and "affine" not in self._contents.coordinates
        last = self._map if is_map else ()
        return [*(dim for dim in variable.dims if dim not in last), *last]

    @contextmanager
    def _defined(self, path: Any, **options: Any) -> Iterator[Any]:
        contents = self._contents
        with netcdf_alone():
            file = self._netcdf.Dataset(path, "w", **options)
        try:
            with netcdf_alone():
                own = {k: v for k, v in contents.attributes.items() if k != "coordinates"}
                mark = {"distlin": contents.mark} if contents.mark else {}
                file.setncatts(_typed({**mark, **own, "Conventions": "CF-1.11"}))
                for dim, length in contents.sizes.items():
                    file.createDimension(dim, length)
                self._define_coordinates(file)
                for variable in contents.variables:
                    self._define(file, variable)
                file.set_auto_maskandscale(False)
            yield file
        finally:
            with netcdf_alone():
                file.close()

    def _define_coordinates(self, file: Any) -> None:
        axes = dict(zip(self._map, "YX", strict=True))
        for name, label in self._contents.coordinates.items():
            values = label.values
            values = values.astype({"T": "O", "b": "i1"}.get(values.dtype.kind, values.dtype))
            kind = str if values.dtype == object else values.dtype.name
            own = file.createVariable(name, kind, label.dims)
            own[...] = values
            own.setncatts(_typed(({"axis": axes[name]} if name in axes else {}) | label.attributes))

    def _define(self, file: Any, variable: Variable) -> None:
        labels, encoding = self._contents.coordinates, self._encodings[variable.name]
        dims, attributes = self._order(variable), dict(variable.attributes)
        is_map = tuple(dims[-2:]) == self._map
        mappings = [n for n, label in labels.items() if n != "affine" and is_geometry(n, label)]
        if not set(grid_mappings(attributes) or [""]) <= labels.keys():
            attributes.pop("grid_mapping", None)
            attributes |= {"grid_mapping": mappings[0]} if mappings and is_map else {}
        beside = [n for n, label in labels.items() if n not in dims and {*label.dims} <= {*dims}]
        attributes["coordinates"] = " ".join(beside) or None
        if encoding.is_scaled:
            attributes |= {"scale_factor": encoding.scale, "add_offset": encoding.offset}
        if is_status(variable.name) and encoding.dtype == np.uint8:
            meanings = " ".join(status.name for status in Status)
            attributes |= {"flag_values": np.array([*Status], "u1"), "flag_meanings": meanings}
        piece = [variable.piece[dim] if dim in self._map or not is_map else 1 for dim in dims]
        own = file.createVariable(
            variable.name,
            encoding.dtype.name,
            dims,
            compression="zlib",
            complevel=1,
            chunksizes=grid.grow(piece, [1] * len(piece), _CHUNK_ENTRIES) or None,
            fill_value=False if encoding.fill is None else encoding.fill,
            chunk_cache=_CACHE_BYTES,
        )
        own.setncatts(_typed(attributes))


def _typed(attributes: Json) -> Json:
    """What is neither text nor numbers becomes JSON."""

    def typed(value: Any) -> Any:
        kinds = set(map(type, value if isinstance(value, list) else [value]))
        return value if kinds <= {int, float, np.ndarray} or kinds == {str} else json.dumps(value)

    return {key: typed(value) for key, value in attributes.items() if value is not None}
