"""The dimension `parameter`, in the xarray inputs and the results of `curve_fit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from distlin._ops.fitting.series import PARAMETER, parameter_names


def in_order(p0: Any, model: Callable[..., Any]) -> Any:
    """A labelled start, with its parameters in the model's order if it names them."""
    if not isinstance(p0, xr.DataArray):
        return p0
    if PARAMETER not in p0.dims:
        p0 = p0.rename({p0.dims[-1]: PARAMETER}) if p0.ndim else p0.expand_dims(PARAMETER)
    names, given = parameter_names(model, p0.sizes[PARAMETER]), p0[PARAMETER].values.tolist()
    if given != names and any(isinstance(name, str) for name in given):
        if sorted(given) != sorted(names):
            raise ValueError(f"curve_fit: p0 has the parameters {given}, but needs {names}")
        p0 = p0.sel({PARAMETER: names})
    return p0.drop_vars(PARAMETER, errors="ignore")


def core_dims(series: Sequence[Any], start: Sequence[Any], dims: Any) -> list[Any]:
    """`dims` for each input. One name serves them all, and a labelled vector x implies its own."""
    if dims is None and isinstance(series[0], xr.DataArray) and series[0].ndim == 1:
        is_shared = all(series[0].dims[0] in getattr(one, "dims", series[0].dims) for one in series)
        dims = series[0].dims if is_shared else None
    if isinstance(dims, list | tuple) and len(dims) != 1:
        if len(dims) != len(series):
            raise ValueError(
                f"curve_fit: dims is {dims!r}, but needs the one dimension along the series, or "
                "an entry for each of x, y and weights"
            )
        own = [(dim,) if isinstance(dim, str) else dim for dim in dims]
    else:
        name = (dims,) if isinstance(dims, str) else dims
        own = [name if isinstance(one, xr.DataArray) else None for one in series]
    return own + [None] * len(start)


def with_names(results: Mapping[str, Any], model: Callable[..., Any]) -> dict[str, Any]:
    names = parameter_names(model, results["params"].shape[-1])
    dims = {results["params"].dims[-1], *(results["cov"].dims[-2:] if "cov" in results else ())}
    return {
        name: array.assign_coords({dim: names for dim in array.dims if dim in dims})
        for name, array in results.items()
    }
