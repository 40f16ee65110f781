"""The version that was installed when this process imported distlin."""

from importlib.metadata import version

VERSION = version("distlin")
