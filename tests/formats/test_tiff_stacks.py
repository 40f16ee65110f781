"""Stacks as tifffile writes them: plain, for ImageJ, and OME-TIFF."""

import os
import uuid

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

import distlin as dl
from tests.formats.files import assert_same

CELLS = np.random.default_rng(0).integers(0, 4000, (2, 5, 3, 37, 41)).astype("u2")


@pytest.mark.parametrize(
    "layout",
    [
        {"photometric": "minisblack"},
        {"photometric": "minisblack", "rowsperstrip": 8, "metadata": None},
        {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 32)},
        {"photometric": "minisblack", "planarconfig": "contig", "rowsperstrip": 2},
        {"photometric": "minisblack", "volumetric": True, "tile": (2, 16, 16)},
    ],
)
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u2", {}),
        ("i4", {"byteorder": ">", "bigtiff": True}),
        ("u2", {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("f4", {"compression": "zlib", "predictor": True}),
        ("f8", {"compression": "zstd"}),
        ("u1", {"compression": "packbits"}),
    ],
)
def test_layouts_and_compressions(layout, dtype, options):
    values = CELLS[0].astype(dtype)
    tifffile.imwrite("a.tif", values, **layout, **options)
    if "metadata" in layout:  # Without it, the pages are one axis.
        values = values.reshape(-1, 37, 41)
    assert_same(dl.open("a.tif", chunks=(3, 2, 20, 30)[-values.ndim :]), values)


@pytest.mark.parametrize("shape", [(37, 41), (1, 5, 1, 37, 41), (5, 37, 1), (1, 1)])
def test_axes_of_length_one(shape):
    values = CELLS.ravel()[: np.prod(shape)].reshape(shape)
    tifffile.imwrite("a.tif", values, compression="zlib")
    assert_same(found := dl.open("a.tif", labelled=True), values)
    assert len(set(found.dims)) == len(shape)


def test_jpeg_and_single_bits():
    tifffile.imwrite("a.tif", CELLS[0].transpose(0, 2, 3, 1).astype("u1"), compression="jpeg")
    tifffile.imwrite("b.tif", CELLS[0, :, 0] > 2000)
    for path in ("a.tif", "b.tif"):
        assert_same(dl.open(path), tifffile.imread(path))


def test_ome_with_its_axes_voxel_sizes_and_images():
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}
    sizes |= {"PhysicalSizeZ": 2, "TimeIncrement": 30}
    with tifffile.TiffWriter("a.ome.tif") as file:
        options = {"photometric": "minisblack", "tile": (16, 16)}
        file.write(CELLS, subifds=1, metadata={"axes": "TZCYX", "Name": "a", **sizes}, **options)
        file.write(CELLS[..., ::2, ::2], subfiletype=1, **options)
        file.write(CELLS[0, 0, 0], metadata={"Name": "b", "PhysicalSizeX": 9})
    found = dl.open("a.ome.tif", "a", labelled=True)
    assert_same(found, CELLS)
    assert found.dims == tuple("tzcyx")
    steps = [(found[dim][1].item(), found[dim].units) for dim in "tzyx"]
    assert steps == [(30, "second"), (2, "micrometer"), (250, "nanometer"), (0.25, "micrometer")]
    assert dl.open("a.ome.tif", "b", labelled=True).x[1] == 9
    assert list(dl.info("a.ome.tif")["arrays"]) == ["a", "b"]
    with pytest.raises(dl.StoreError, match="name an array; it holds a, b"):
        dl.open("a.ome.tif")


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_also_with_one_page_for_all(truncate):
    metadata = {"axes": "TZCYX", "spacing": 3.0, "unit": "um"}
    options = {"imagej": True, "resolution": (4, 2), "metadata": metadata, "truncate": truncate}
    tifffile.imwrite("a.tif", CELLS, byteorder=">", **options)
    assert_same(found := dl.open("a.tif", labelled=True), CELLS)
    assert_allclose([found[dim][1] for dim in "zyx"], [3, 0.5, 0.25])
    os.truncate("a.tif", CELLS.nbytes // 2)
    with pytest.raises(dl.StoreError, match="truncated"):
        dl.open("a.tif")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "metadata": None}])
@pytest.mark.parametrize("kept", [0.001, 0.3, 0.61, 0.97])
def test_a_truncated_stack_is_not_a_shorter_one(options, kept):
    tifffile.imwrite("a.tif", CELLS[0, :, 0], **options)
    os.truncate("a.tif", int(kept * os.path.getsize("a.tif")))
    with pytest.raises(dl.StoreError, match="truncated"):
        dl.open("a.tif")


def test_an_ome_image_in_several_files():
    ids = [uuid.uuid4().urn for _ in range(2)]
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">{own}</UUID>'
        "</TiffData>"
        for z, own in enumerate(ids)
    )
    for z, own in enumerate(ids):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{own}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="41" SizeY="37" SizeZ="2" SizeC="1" SizeT="1">{planes}</Pixels>'
            "</Image></OME>"
        )
        tifffile.imwrite(f"{z}.ome.tif", CELLS[0, z, 0], description=xml, metadata=None)
    assert_same(dl.open("0.ome.tif"), CELLS[0, :2, 0])
    os.remove("1.ome.tif")
    with pytest.raises(dl.StoreError, match="lacks 1 of its planes"):
        dl.open("0.ome.tif")
