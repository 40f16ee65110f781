"""The bands of a GeoTIFF, with the labels that rioxarray would give them.

GDAL reads the metadata. Opening a file takes it as long as decoding four tiles, so tifffile reads
the values wherever both would give the same.
"""

import math
import os
import posixpath
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from distlin._core.dtypes import native
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError, UnsupportedError, only_array
from distlin._io.geometry import spell_control_points
from distlin._io.grid import Region
from distlin._io.packing import Packing
from distlin._io.sources.files import FileSource, InputFile, library, unusable
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Membership, Source, checked_afterwards
from distlin._io.sources.streams import RemoteStream
from distlin._io.sources.tiff.pages import page_at, read_part

MAPPING = "spatial_ref"
_LOSSLESS = (1, 5, 8, 32773, 32946, 50000)  # none, LZW, deflate, PackBits, old deflate and zstd
_AS_STORED = (0, 1, 2, 3)  # white is zero, black is zero, RGB and a palette
_FILTERING = threading.Lock()


class GeoTiff(FileSource):
    """A map. If it has a mask, or its bands are packed differently, `read` decodes the values.

    An alpha band is a mask, unless it is the one band that was asked for.
    """

    def __init__(self, files: list[InputFile], page: Any, name: str | None) -> None:
        self.name, self.files, self.identity = files[0].path, files, ["geotiff", name]
        self.membership, self._transform, self._points = Membership("image", {}), None, None
        self._page_at, self._is_plain = page.offset, _is_plain(page)
        try:
            with self._dataset() as dataset:
                self._describe(dataset, name)
                self._locate(dataset)
        except OSError as error:
            raise unusable(self.name, "a GeoTIFF", error) from error

    def _describe(self, dataset: Any, name: str | None) -> None:
        if dataset.subdatasets:
            raise UnsupportedError(f"{self.name} holds several maps; split it with gdal_translate")
        titles = dict(zip(dataset.indexes, dataset.descriptions, strict=True))
        alphas = [n for n in titles if dataset.colorinterp[n - 1].name == "alpha"]
        self._bands = bands = [n for n in titles if n not in alphas] or alphas
        if name is not None:
            known = {t: n for n, t in reversed(titles.items()) if t} | {str(n): n for n in titles}
            self._bands = bands = [known.get(name) or only_array(self.name, name, known, [])]
        self._alphas = [] if bands[0] in alphas else alphas
        flags = {flag.name for flag in dataset.mask_flag_enums[bands[0] - 1]}
        self._has_mask = "per_dataset" in flags and "alpha" not in flags
        self._titles = [titles[n] for n in bands]

        stored = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        scales, offsets, nodata = dataset.scales, dataset.offsets, dataset.nodatavals
        packed = [_packing(scales[n - 1], offsets[n - 1], nodata[n - 1], stored) for n in bands]
        is_masked = self._has_mask or self._alphas
        self.dtype, self.attributes, self._packings = stored, packed[0], []
        if is_masked or any(one != packed[0] for one in packed):
            self._packings = [Packing.parse(one, stored, self.name) for one in packed]
            self.dtype = np.result_type(np.float32, *(one.dtype for one in self._packings))
            self.attributes = {}
        if len(units := {dataset.units[n - 1] for n in bands}) == 1 and all(units):
            self.attributes["units"] = units.pop()

        is_by_pixel = dataset.interleaving.name == "pixel"
        self._decoded_bands: int = dataset.count if is_by_pixel else 1
        first = int(len(bands) == 1)
        self.shape, self.dims = (len(bands), *dataset.shape)[first:], ("band", "y", "x")[first:]
        self.read_unit = (len(bands) if is_by_pixel else 1, *dataset.block_shapes[0])[first:]

    def _locate(self, dataset: Any) -> None:
        points, crs = dataset.gcps
        if points and dataset.transform.is_identity:
            self._points = np.array([(p.col, p.row, p.x, p.y, p.z or 0) for p in points])
        elif (crs := dataset.crs) or not dataset.transform.is_identity:
            self._transform = dataset.transform.to_gdal()
        else:
            return
        # Many files share one projection, and then it is pickled once.
        self._wkt = sys.intern(crs.to_wkt() if crs else "")
        self.attributes["grid_mapping"] = MAPPING

    def read(self, region: Region) -> Array:
        *chosen, rows, columns = region
        part = chosen[0] if chosen else slice(None)
        if 0 in grid.extent(region):
            return np.empty(grid.extent(region), self.dtype)
        bands = [*self._bands[part], *self._alphas]
        read = self._with_tifffile if self._is_plain and not self._has_mask else self._with_gdal
        with checked_afterwards(self):
            values, masks = read(bands, rows, columns)
        values, alphas = np.split(values, [len(bands) - len(self._alphas)])
        if self._packings:
            values = np.array(list(map(Packing.unpack, self._packings[part], values)), self.dtype)
        for mask in (*masks, *alphas):
            values[:, mask == 0] = np.nan
        return np.asarray(values if chosen else values[0])

    def _with_tifffile(self, bands: list[int], rows: slice, columns: slice) -> tuple[Array, Any]:
        with page_at(self.files[0], self._page_at) as page:
            one, span = slice(0, 1), slice(min(bands) - 1, max(bands))
            apart, together = (span, one) if page.shaped[0] > 1 else (one, span)
            part = apart, one, rows, columns, together
            out = np.empty(grid.extent(part), native(page.dtype))
            read_part(page, page.dataoffsets, page.databytecounts, part, out)
        planes = np.moveaxis(out, -1, 0).reshape(-1, *out.shape[2:4])
        return planes[np.subtract(bands, min(bands))], []

    def _with_gdal(self, bands: list[int], rows: slice, columns: slice) -> tuple[Array, Any]:
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        try:
            with self._dataset() as dataset:
                masks = [dataset.read_masks(bands[0], window=window)] if self._has_mask else []
                return dataset.read(bands, window=window), masks
        except OSError as error:
            raise DamagedError(f"{self.name} is damaged: {error.__cause__ or error}") from error

    def scratch_bytes(self, entries: int) -> int:
        """GDAL keeps the tiles that it decodes until the file is closed."""
        bands = self._decoded_bands / len(self._bands)
        return int((max(1, bands) + 2 * bool(self._packings)) * entries * self.dtype.itemsize)

    def coordinates(self) -> dict[str, Source]:
        labels: dict[str, tuple[Any, tuple[str, ...], Json]] = {}
        if len(self._bands) > 1:
            labels["band"] = self._bands, ("band",), {}
            if all(self._titles):
                labels["band_name"] = self._titles, ("band",), {}
        if self._transform:
            mapping, axes = _projection(self._wkt)
            labels[MAPPING] = 0, (), mapping | {"GeoTransform": " ".join(map(str, self._transform))}
            x, dx, x_by_row, y, y_by_column, dy = self._transform
            if not (x_by_row or y_by_column):  # A rotated grid's would be as large as two bands.
                rows, columns = map(np.arange, self.shape[-2:])
                labels["x"] = x + dx * (columns + 0.5), ("x",), axes.get("X", {})
                labels["y"] = y + dy * (rows + 0.5), ("y",), axes.get("Y", {})
        elif self._points is not None:
            points = {"gcps": spell_control_points(self._points)}
            labels[MAPPING] = 0, (), _projection(self._wkt)[0] | points
        return {
            name: Sliced(np.asarray(values), f"{self.name}/{name}", dims, attributes)
            for name, (values, dims, attributes) in labels.items()
        }

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        rasterio = library("rasterio", "geotiff", self.name)
        served = None if self.files[0].remote is None else _Served(self.files)
        with ExitStack() as stack:
            stack.enter_context(rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"))
            if served:
                stack.callback(served.check)
            path = self.files[0].place.own_key if served else self.name
            with nullcontext() if self._transform else _allowing_no_transform(rasterio):
                # Another driver could follow the file's contents to other files or hosts.
                dataset = rasterio.open(path, driver="GTiff", opener=served)
            yield stack.enter_context(dataset)


@contextmanager
def _allowing_no_transform(rasterio: Any) -> Iterator[None]:
    """Silences the warning about a map without a transform. All threads share Python's filters."""
    ignored = rasterio.errors.NotGeoreferencedWarning
    with _FILTERING, warnings.catch_warnings(action="ignore", category=ignored):
        yield


class _Served:
    """Gives GDAL the files at a URL. GDAL would swallow an error, so `check` raises it later."""

    def __init__(self, files: Sequence[InputFile]) -> None:
        self._files = {file.place.own_key: file.remote for file in files}
        self._errors: list[StoreError] = []

    def __call__(self, path: str, mode: str = "rb") -> Any:
        if not (file := self._files.get(posixpath.basename(path))):
            raise FileNotFoundError(path)
        stream, errors = RemoteStream(file), self._errors

        def read(size: int) -> bytes | None:
            try:
                return b"" if errors else RemoteStream.read(stream, size)
            except StoreError as error:
                errors.append(error)
                return b""

        stream.read = read  # type: ignore[method-assign, assignment]
        return stream

    def check(self) -> None:
        if self._errors:
            raise self._errors[0]


def _is_plain(page: Any) -> bool:
    """Whether its values are whole bytes, compressed without loss, and all written."""
    is_exact = page.compression in _LOSSLESS and page.photometric in _AS_STORED
    has_bytes = page.sampleformat in (1, 2, 3) and page.bitspersample in (8, 16, 32, 64)
    return is_exact and has_bytes and page.dtype != "f2" and all(page.databytecounts)


def sidecars(file: InputFile) -> list[InputFile]:
    """The files beside it in which GDAL looks for its place, its nodata and its mask."""
    own = file.place.own_key
    stem = os.path.splitext(own)[0]
    names = [f"{own}.aux.xml", f"{own}.msk", f"{stem}.tfw"]
    if not file.remote:  # At a URL, each of these rare names would cost a request.
        names += [f"{own}w", f"{stem}.wld", f"{stem}.TFW"]
    return list(filter(None, map(file.beside, names)))


def _packing(scale: float, offset: float, nodata: float | None, stored: Any) -> Json:
    attributes = {} if (scale, offset) == (1, 0) else {"scale_factor": scale, "add_offset": offset}
    if nodata is not None and not np.isnan(nodata):
        is_whole = stored.kind in "iu" and nodata % 1 == 0
        attributes["_FillValue"] = int(nodata) if is_whole else nodata
        # ArcGIS rounds the least float32 in the tag, but not in the pixels. GDAL masks both.
        end = math.copysign(np.finfo(np.float32).max, nodata)
        if stored == np.float32 and nodata != end and math.isclose(nodata, end, rel_tol=2**-21):
            attributes["missing_value"] = end
    return attributes


@lru_cache(maxsize=8)
def _projection(wkt: str) -> tuple[Json, dict[str, Json]]:
    """The attributes that CF gives to a grid mapping, and to its axes X and Y."""
    if not wkt:
        return {}, {}
    crs = library("pyproj", "geotiff", "a GeoTIFF").CRS.from_wkt(wkt)
    axes = {axis.get("axis"): axis for axis in crs.cs_to_cf()}
    return {**crs.to_cf(), "crs_wkt": wkt, "spatial_ref": wkt}, axes
