"""A cloud-optimised GeoTIFF, which GDAL copies from a plain tiled one."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distlin._io.exports.contents import Contents
from distlin._io.exports.image import Image, map_dims
from distlin._io.geometry import control_points, geotransform, is_geometry
from distlin._io.nodes import grid_mappings
from distlin._io.sources.files import library

_MOST_BANDS = 2**16 - 1
_CACHE_BYTES = 2**25  # GDAL's own default is a twentieth of the machine's memory.
_METERS = {"meter": 1, "km": 1000, "kilometer": 1000}


class GeoTiffWriter:
    def __init__(self, contents: Contents) -> None:
        self._rasterio = library("rasterio", "geotiff", contents.target, "writing")
        if ".ome." in Path(contents.target).name.lower():
            raise contents.refusal("distlin writes no OME-TIFF; write .ome.zarr")
        self._contents, dims = contents, map_dims(contents)
        self._image = image = Image(contents, dims, dims)
        if image.count > _MOST_BANDS:
            raise contents.refusal(f"it would have {image.count:,} bands; write .nc")
        named = grid_mappings(contents.variables[0].attributes)
        labels = sorted(contents.coordinates.items(), key=lambda pair: pair[0] not in named)
        found = (one.attributes for n, one in labels if n != "affine" and is_geometry(n, one))
        mapping = next(found, {})
        self._crs = self._projection(mapping, dims)
        self._place = self._located(mapping, dims)
        with self._gdal(), self._rasterio.MemoryFile() as file:
            file.open(**self._profile(), width=1, height=1, count=1).close()
            with file.open() as trial:
                if self._crs and not (trial.crs or trial.gcps[1]):
                    raise contents.refusal("a GeoTIFF cannot hold its projection; write .nc")

    def _projection(self, mapping: dict[str, Any], dims: tuple[str, str]) -> Any:
        wkt = mapping.get("crs_wkt") or mapping.get("spatial_ref")
        x = self._contents.coordinates.get(dims[1])
        words = {dims[1], str(x.attributes.get("units"))} if x else set()
        try:
            if not wkt and "grid_mapping_name" in mapping:
                pyproj = library("pyproj", "geotiff", self._contents.target, "writing")
                wkt = pyproj.CRS.from_cf(mapping).to_wkt()
            wkt = wkt or (words & {"lon", "longitude", "degrees_east"} and "EPSG:4326")
            return self._rasterio.CRS.from_user_input(wkt) if wkt else None
        except (RuntimeError, ValueError, KeyError) as error:
            raise self._contents.refusal(f"its projection is not understood: {error}") from error

    def _located(self, mapping: dict[str, Any], dims: tuple[str, str]) -> dict[str, Any]:
        """Its transform or its control points, as rasterio's keywords."""
        affine, point = self._rasterio.Affine, self._rasterio.control.GroundControlPoint
        y, x = map(self._image.even_spacing, dims)
        self._image.check_axes(dims[::-1])
        if "gcps" in mapping:
            points = control_points(mapping["gcps"])[:, [1, 0, 2, 3, 4]].tolist()
            return {
                "gcps": [point(*one) for one in points],
                "crs": self._crs or self._rasterio.CRS(),
            }
        if "GeoTransform" in mapping:
            rows = geotransform(mapping).reshape(2, 3)
        elif x and y and x.step and y.step:
            rows = np.array([[x.start - x.step / 2, x.step, 0], [y.start - y.step / 2, 0, y.step]])
        elif self._crs or any({*dims} <= {*c.dims} for c in self._contents.coordinates.values()):
            raise self._contents.refusal(
                "its coordinates show no regular grid for its pixels; keep those along y and x "
                "that it was opened with, or write .nc"
            )
        else:
            return {}
        # A GeoTransform follows the coordinates, so it is in their units too.
        rows = rows * [[self._projected_length(axis.unit if axis else None)] for axis in (x, y)]
        return {"transform": affine.from_gdal(*rows.ravel().tolist())}

    def _projected_length(self, unit: str | None) -> float:
        """How many units of the projection a coordinate's unit is."""
        if not (self._crs and self._crs.is_projected and unit):
            return 1
        if unit.startswith(("rad", "deg")):
            raise self._contents.refusal("its axes are angles, and its projection's are not")
        meters: float = self._crs.linear_units_factor[1]
        return _METERS.get(unit, meters) / meters

    def write(self, path: Path) -> None:
        image, encoding, plain = self._image, self._image.encoding, path.with_name("plain")
        names, variables = zip(*image.bands(), strict=True)
        # A tile of a COG holds all bands, and has to fit in GDAL's cache.
        pixels = _CACHE_BYTES / 8 / image.count / encoding.dtype.itemsize
        tile = min(512, max(128, 2 ** int(math.log2(pixels) / 2)))
        is_colour = encoding.dtype == "uint8" and [*image.others(variables[0]).values()] == [3]
        layout = dict(zip(("height", "width"), image.sizes.values(), strict=True))
        layout |= {"count": image.count, "blockxsize": tile, "blockysize": tile, "tiled": True}
        options = {"photometric": "rgb" if is_colour else "minisblack", "alpha": "unspecified"}
        options |= {"interleave": "band", "bigtiff": "yes", **self._profile()}
        with self._gdal():
            with self._rasterio.open(plain, "w", **layout, **options) as file:
                file.descriptions = names
                file.units = [str(v.attributes.get("units", "")) for v in variables]
                if encoding.is_scaled:
                    file.scales = [image.encoding_of(v).scale for v in variables]
                    file.offsets = [image.encoding_of(v).offset for v in variables]
                file.update_tags(**{"distlin": self._contents.mark} if self._contents.mark else {})
                for band, variable in enumerate(variables, 1):
                    if title := variable.attributes.get("long_name"):
                        file.update_tags(band, long_name=title)
                for band, region, values in image.pieces():
                    file.write(values, band + 1, window=tuple((a.start, a.stop) for a in region))
            library("rasterio.shutil", "geotiff", self._contents.target).copy(
                plain,
                path,
                driver="COG",
                blocksize=tile,
                compress="deflate",
                level=1,
                predictor="no" if encoding.dtype.kind == "c" else "yes",
                overview_resampling="nearest",  # A mean of statuses or classes would be neither.
                bigtiff="if_safer",
                num_threads="all_cpus",
            )

    def _profile(self) -> dict[str, Any]:
        encoding = self._image.encoding
        place = {"crs": self._crs, **self._place}
        return {"driver": "GTiff", "dtype": encoding.dtype, "nodata": encoding.fill, **place}

    @contextmanager
    def _gdal(self) -> Iterator[None]:
        """Without PAM, GDAL puts nothing in a second file."""
        unplaced = self._rasterio.errors.NotGeoreferencedWarning
        with (
            self._rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False),
            warnings.catch_warnings(action="ignore", category=unplaced),
        ):
            yield
