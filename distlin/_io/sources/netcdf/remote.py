"""NetCDF 4 at a URL. netCDF4 cannot read a Python file, so h5netcdf is given netCDF4's names."""

import posixpath
from types import SimpleNamespace
from typing import Any


class _Member:
    def __init__(self, member: Any) -> None:
        self._member = member

    def __getattr__(self, name: str) -> Any:
        return getattr(self._member, name)

    def getncattr(self, key: str) -> Any:
        value = self._member.getncattr(key)
        is_text = isinstance(value, bytes) and key != "_FillValue"
        return value.decode(errors="replace") if is_text else value


class Group(_Member):
    disk_format = "HDF5"

    def __init__(self, member: Any, parent: "Group | None" = None) -> None:
        super().__init__(member)
        self.parent = parent
        self.path: str = posixpath.join(parent.path, member.name) if parent else "/"
        self.variables = {name: _Variable(one, self) for name, one in member.variables.items()}
        self.groups = {name: Group(one, self) for name, one in member.groups.items()}

    def dimension(self, name: str) -> Any:
        if self.parent and name not in self.dimensions:
            return self.parent.dimension(name)
        is_unlimited = self.dimensions[name].isunlimited
        return SimpleNamespace(name=name, group=lambda: self, isunlimited=is_unlimited)


class _Variable(_Member):
    def __init__(self, member: Any, group: Group) -> None:
        super().__init__(member)
        self.group = lambda: group

    def __getitem__(self, key: Any) -> Any:
        return self._member[key]

    def get_dims(self) -> list[Any]:
        return list(map(self.group().dimension, self.dimensions))

    def filters(self) -> dict[str, bool]:
        """Over a network, a chunk is best read whole, as if it were compressed."""
        return {"remote": True}

    def set_auto_maskandscale(self, is_on: bool) -> None:
        """h5netcdf never decodes."""

    set_auto_chartostring = set_auto_maskandscale
