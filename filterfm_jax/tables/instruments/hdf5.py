"""HDF5 and NetCDF. xarray decodes the attributes of the CF conventions in both."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from filterfm_jax.tables import conventions, limits, preamble
from filterfm_jax.tables.instruments.contents import Contents, library
from filterfm_jax.tables.instruments.variables import Variable, contents
from filterfm_jax.tables.names import some
from filterfm_jax.tables.omissions import Omissions

_CF = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_UNWRITTEN = np.float32(9.969209968386869e36)  # What NetCDF fills floats with by default.
_MATLAB_TEXT = ("char", "string")
_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable"

Attributes = Mapping[str, object]
Found = tuple[Variable, Attributes, Sequence[str]]
"""An array, with its attributes and the names of its axes, if it has any."""


def _text(value: object) -> str:
    """An attribute that holds one number or string, as text."""
    items = np.ravel(value)  # type: ignore[call-overload]
    item = items[0] if len(items) == 1 else ""
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _texts(about: Attributes) -> dict[str, str]:
    return {name: _text(value) for name, value in about.items()}


def _unit(about: Attributes) -> str:
    return next((_text(x) for k, x in about.items() if k.lower() in ("units", "unit")), "")


def _unapplied(about: Attributes) -> str:
    """The name of an attribute that scales the values by no convention that is known."""
    scales = (k for k in about if conventions.SCALE_NAME.fullmatch(conventions.words(k)))
    return next((k for k in scales if k not in _CF and _text(about[k]) not in ("1", "1.0")), "")


def _by_cf(raw: np.ndarray, about: Attributes, unit: str) -> tuple[np.ndarray, str]:
    """A model's calendar, or an origin before 1678, leaves a time as a number in its unit."""
    xarray = library("xarray")
    cf: dict[str, object] = {k: np.squeeze(np.asarray(about[k]))[()] for k in about.keys() & _CF}
    cf |= {k: _text(about[k]) for k in about.keys() & {"calendar", "_Unsigned"}}
    data = xarray.Dataset({"x": (list(map(str, range(raw.ndim))), raw, cf | {"units": unit})})
    if " since " in unit:
        with contextlib.suppress(ValueError, OverflowError):
            coder = xarray.coders.CFDatetimeCoder(use_cftime=False)
            return xarray.decode_cf(data, decode_times=coder)["x"].values, ""
    return xarray.decode_cf(data, decode_times=False)["x"].values, unit.partition(" since ")[0]


def _invalid(raw: np.ndarray, about: Attributes) -> np.ndarray:
    """What CF also calls no reading, though xarray keeps it. A range is in the stored type."""
    invalid = raw.astype(np.float32) == _UNWRITTEN
    ends = np.ravel(np.asarray(about.get("valid_range", ())))
    for name, end, beyond in (
        ("valid_min", ends[:1], np.less),
        ("valid_max", ends[1:], np.greater),
    ):
        bound = np.ravel(np.asarray(about.get(name, end)))
        if len(bound) == 1 and bound.dtype.kind == raw.dtype.kind and "_Unsigned" not in about:
            invalid |= beyond(raw, bound[0])
    return invalid


def _decoded(read: Callable[[], np.ndarray], about: Attributes) -> tuple[np.ndarray, str]:
    """In physical units, with NaN for no reading. The unit is empty if they may not be in it."""
    values = raw = np.atleast_1d(read())
    unit = "" if _unapplied(about) else _unit(about)
    if raw.dtype.kind in "OSU":
        return np.vectorize(_text, [object])(raw), ""
    if " since " in unit or about.keys() & _CF:
        values, unit = _by_cf(raw, about, unit)
    if "conversion" in about:  # Neurodata Without Borders.
        factors = (np.asarray(about.get(x, 1), float) for x in ("conversion", "channel_conversion"))
        values = values * math.prod(factors) + about.get("offset", 0)
    if values.dtype.kind in "iuf" and (invalid := _invalid(raw, about)).any():
        values = np.where(invalid, np.nan, values)
    return values, unit


def _variable(
    path: str, shape: tuple[int, ...], kind: str, read: Callable[[], np.ndarray], about: Attributes
) -> Variable:
    group, _, name = path.rpartition("/")
    kind = "M" if " since " in _unit(about) else kind
    load = functools.partial(_decoded, read, about)
    return Variable(group, name, shape, kind, load, stated=preamble.stated(_texts(about)))


def _contents(
    found: Sequence[Found], groups: Mapping[str, Attributes], left_out: Omissions
) -> Contents:
    settings = {name: _texts(about) for name, about in groups.items()}
    times = {
        axes[0]: x.size
        for x, _, axes in found
        if x.is_clock and x.size > 1 and len(axes) == 1 and axes[0]
    }
    variables = []
    for x, about, axes in found:
        if x.size == 1 and x.kind in "iufOS" and not x.fault:
            if x.name == "starting_time" and x.stated:  # Neurodata Without Borders.
                settings[x.group] |= {"start": _text(x.load()[0]), "dt": repr(x.stated.step)}
            elif preamble.may_state_a_clock(x.name):
                settings[x.group][x.name] = f"{_text(x.load()[0])} {_unit(about)}"
        if axis := [n for n, name in enumerate(axes) if name in times]:
            # Along an unlimited axis, an array ends where it was last written.
            shape = tuple(max(times.get(k, 0), n) for k, n in zip(axes, x.shape, strict=False))
            x = x._replace(axis=axis[0], shape=(*shape, *x.shape[len(shape) :]))
        elif times and axes and all(axes):
            x = x._replace(fault="no axis of time")
        elif "conversion" in about and x.shape:
            x = x._replace(axis=0)
        if _unit(about) and (scale := _unapplied(about)):
            left_out[f"the unit of {x.path} (its {scale!r} is not applied)"] = 0
        variables.append(x)
    return contents(variables, settings, left_out)


def netcdf(path: Path) -> Contents:
    """The classic format. Later versions are HDF5."""
    raw = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    file = library("xarray").load_dataset(path, engine="scipy", **raw)
    found = [
        (_variable(name, x.shape, x.dtype.kind, x.to_numpy, x.attrs), x.attrs, x.dims)
        for name, x in file.variables.items()
    ]
    return _contents(found, {"": file.attrs}, {})


def _attributes(item: object) -> dict[str, object]:
    return {k: x for k, x in item.attrs.items() if not k.endswith("_LIST")}  # type: ignore[attr-defined]


def _read(path: Path, name: str, field: str | None) -> np.ndarray:
    with library("h5py").File(path, "r") as file:
        limits.check_size(0, 0, file[name].nbytes)
        return np.asarray(file[name][field or ()])


def hdf5(path: Path) -> Contents:
    """Data that lies in other files is not followed. A dataset of records is a group of fields."""
    h5py, found, links = library("h5py"), list[Found](), dict[str, object]()
    with h5py.File(path, "r") as file:
        file.visititems_links(links.__setitem__)
        items = {name: file[name] for name, x in links.items() if isinstance(x, h5py.HardLink)}
        groups = {name: _attributes(x) for name, x in ({"": file} | items).items()}
        for name, item in items.items():
            about = groups[name]
            if getattr(item, "shape", None) is None or _NO_VARIABLE in _text(about.get("NAME", "")):
                continue
            axes = [x[0].name if len(x) else item.name * item.is_scale for x in item.dims]
            if (factors := items.get(f"{item.parent.name[1:]}/channel_conversion")) is not None:
                about |= {"channel_conversion": factors[()]}
            for field in item.dtype.names or [None]:
                kind, own = (item.dtype[field], f"{name}/{field}") if field else (item.dtype, name)
                read = functools.partial(_read, path, name, field)
                x = _variable(own, item.shape + kind.shape, kind.base.kind, read, about)
                x = x._replace(axis=int(np.argmax(item.shape))) if field and item.shape else x
                if item.external or item.is_virtual:
                    x = x._replace(fault="in another file")
                elif name.startswith("#") or _text(about.get("MATLAB_class", "")) in _MATLAB_TEXT:
                    x = x._replace(fault="MATLAB's text or cells")
                elif kind.kind == "O" and not h5py.check_string_dtype(kind):
                    x = x._replace(kind="V", fault="references, or rows of unequal length")
                found.append((x, about, axes))
            groups[name] = about if item.dtype.names else {}
    elsewhere = some(name for name, x in links.items() if isinstance(x, h5py.ExternalLink))
    return _contents(found, groups, {f"{elsewhere} (in another file)": 0} if elsewhere else {})


def measured(path: Path) -> bool:
    """Checks the size of a MATLAB 7.3 file. False if it lacks the classes that MATLAB writes."""
    h5py = library("h5py")
    with h5py.File(path, "r") as file:
        links: dict[str, object] = {}
        file.visititems_links(links.__setitem__)
        if not all(isinstance(x, h5py.HardLink) for x in links.values()):
            return False
        data = [x for x in map(file.get, links) if isinstance(x, h5py.Dataset)]
        limits.check_size(0, 0, sum(int(x.nbytes) for x in data))
        classed = all("MATLAB_class" in x.attrs for k, x in file.items() if not k.startswith("#"))
        return classed and not any(x.external or x.is_virtual for x in data)
