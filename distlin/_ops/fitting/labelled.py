"""The dimension `parameter`, in the xarray inputs and the results of `curve_fit`."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from distlin._ops.fitting.series import PARAMETER, parameter_names


def in_order(subject: str, values: xr.DataArray, model: Callable[..., Any]) -> xr.DataArray:
    """A start or a bound, with its parameters in the model's order if it names them."""
    if not values.ndim:
        return values.expand_dims(PARAMETER)
    values = values if PARAMETER in values.dims else values.rename({values.dims[-1]: PARAMETER})
    given = values[PARAMETER].values.tolist()
    if any(isinstance(name, str) for name in given):
        if sorted(given) != sorted(names := parameter_names(model, len(given))):
            raise ValueError(f"curve_fit: {subject} has the parameters {given}, but needs {names}")
        values = values.sel({PARAMETER: names})
    return values.drop_vars(PARAMETER, errors="ignore")


def with_names(results: Mapping[str, Any], model: Callable[..., Any]) -> dict[str, Any]:
    names = parameter_names(model, results["params"].shape[-1])
    dims = {results["params"].dims[-1], *(results["cov"].dims[-2:] if "cov" in results else ())}
    return {
        name: array.assign_coords({dim: names for dim in array.dims if dim in dims})
        for name, array in results.items()
    }
