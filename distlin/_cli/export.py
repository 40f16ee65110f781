"""`distlin export`: a finished store as a file of another format."""

import argparse
from typing import Any

from distlin._cli.flags import add_command, add_common_flags, add_output_flags, output_keywords
from distlin._cli.output import print_json, show
from distlin._io.places.locate import locate
from distlin._io.sources.openers import split_member
from distlin._jobs import export

_DESCRIPTION = """\
Write a finished store, or one array of it, in the format that FILE's name says:
.tif (a cloud-optimised GeoTIFF), .nc, .nii, .nii.gz or .ome.zarr.

examples:
  distlin export fit.zarr fit.nc
  distlin export fit.zarr/coef coef.tif --attribute units=K --encoding scale_factor=0.01"""


def add_commands(commands: Any) -> None:
    summary = "write a store as GeoTIFF, NetCDF, NIfTI or OME-Zarr"
    parser = add_command(commands, "export", _export, summary, _DESCRIPTION)
    parser.add_argument("store", metavar="STORE", help="a store, or STORE/NAME for one array")
    parser.add_argument("target", metavar="FILE", help="the file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE")
    add_output_flags(parser)
    add_common_flags(parser)


def _export(arguments: argparse.Namespace) -> None:
    options = dict(arguments.storage_options)
    store, name = split_member(arguments.store, options)
    keywords = {"overwrite": arguments.overwrite, **output_keywords(arguments)}
    export(store, arguments.target, name, storage_options=options, **keywords)
    target = locate(arguments.target, options, "a file").name
    print_json({"target": target}) if arguments.json else show(f"Wrote {target}.")
