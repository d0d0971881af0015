"""The file format of the states of streams: one, or a fleet of them."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from filterfm_jax.legacy import states as legacy
from filterfm_jax.model import chain, storage, stream
from filterfm_jax.model.fleet import FleetState, Layout, Track, owner_of
from filterfm_jax.model.options import Options
from filterfm_jax.model.placing import Past
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.store import formats
from filterfm_jax.store.atomic import staged
from filterfm_jax.store.settings import from_dict
from filterfm_jax.store.tensors import Arrays, read_arrays, write_arrays

FORMAT_VERSION, FLEET_VERSION = 4, 2
_ADDED = ("bounds/", "health/switches", "physics/watch")
"""Parts that a stored state may lack, and that then start anew."""


def named(weights: Weights, state: StreamState) -> Arrays:
    """Each part under its name, so that a later layout can still find it."""
    parts, arrays = dict(state.parts), Arrays()
    for core in chain.cores(chain.of(weights, state.options)):
        arrays |= {f"{core.name}/{k}": x for k, x in core.named(parts.pop(core.name)).items()}
    if any(np.shape(x)[0] != 1 for x in parts.values()):
        raise ValueError("The state must be that of one stream, and not of a batch of them.")
    return arrays | {name: np.asarray(x)[0, ...] for name, x in parts.items()}


def blank(weights: Weights, options: Options) -> Arrays:
    if (key := (options, "blank")) not in weights.chains:
        weights.chains[key] = named(weights, stream.start(weights, options, np.array(np.nan)))
    return weights.chains[key]


def restored(weights: Weights, options: Options, arrays: Arrays) -> StreamState:
    parts, names = {}, blank(weights, options)
    arrays = {k: x for k, x in names.items() if k.startswith(_ADDED)} | arrays
    if any(arrays[name].shape != x.shape for name, x in names.items()):
        raise ValueError("its parts do not match its description")
    for core in chain.cores(chain.of(weights, options)):
        own = [name for name in names if name.startswith(f"{core.name}/")]
        parts[core.name] = core.restored({x.partition("/")[2]: arrays[x] for x in own})
    rest = {
        k: arrays[k][None].astype(x.dtype)
        for k, x in names.items()
        if k.partition("/")[0] not in parts
    }
    return StreamState(parts | rest, options, weights.fingerprint)


def _stacked(weights: Weights, fleet: FleetState) -> Arrays:
    """Each part has the series as its first axis."""
    shapes = blank(weights, fleet.options)
    arrays = {k: np.empty((len(fleet.tracks), *x.shape), x.dtype) for k, x in shapes.items()}
    for n, track in enumerate(fleet.tracks.values()):
        for name, x in named(weights, track.state).items():
            arrays[name][n] = x
    return arrays


def _fleet(weights: Weights, options: Options, arrays: Arrays, described: dict) -> FleetState:
    if described["version"] > FLEET_VERSION:
        raise ValueError(
            f"its fleet has format version {described['version']}; upgrade this package"
        )
    tracks = {}
    for n, (key, *past) in enumerate(described["series"]):
        state = restored(weights, options, {name: x[n, ...] for name, x in arrays.items()})
        tracks[tuple(key)] = Track(state, Past.stored(*past))
    layout = Layout._make(tuple(x) if isinstance(x, list) else x for x in described["layout"])
    return FleetState(tracks, layout, options, weights.fingerprint)


def write_state(
    path: str | os.PathLike[str],
    weights: Weights,
    state: StreamState | FleetState,
    notes: Mapping[str, str],
) -> None:
    if isinstance(state, FleetState):
        arrays = _stacked(owner_of(weights, state), state)
        series = [(key, vars(x.past.clock), *x.past[1:]) for key, x in state.tracks.items()]
        fleet = {"version": FLEET_VERSION, "layout": state.layout, "series": series}
        notes = {**notes, "fleet": json.dumps(fleet)}
    else:
        arrays = named(stream.owner(weights, state), state)
    with staged(path) as scratch:
        described = {
            "weights": state.weights,
            "options": json.dumps(dataclasses.asdict(state.options)),
        }
        write_arrays(scratch, arrays, state_version=str(FORMAT_VERSION), **described, **notes)


def read_state(
    path: str | os.PathLike[str], weights: Weights
) -> tuple[StreamState | FleetState, dict[str, str]]:
    """The state, and the metadata that holds any notes which were saved with it."""
    stored = read_arrays(Path(path))
    if "state_version" not in stored[1]:
        raise ValueError(f"{path} is not a stream state.")
    version = stored[1]["state_version"]

    def blank_of(owner: Weights, options: dict) -> Arrays:
        return blank(owner, from_dict(Options, options))

    try:
        for owner in storage.lineage(weights):
            steps = legacy.migrations(
                owner.params,
                owner.description,
                owner.fingerprint,
                functools.partial(blank_of, owner),
            )
            arrays, metadata = formats.upgraded(stored, version, steps, path)
            if metadata["weights"] != owner.fingerprint:
                continue
            try:
                if version != "1" and "checksum" not in metadata:
                    raise ValueError("it has no checksum")
                options = from_dict(Options, json.loads(metadata["options"]))
                if "fleet" in metadata:
                    return _fleet(owner, options, arrays, json.loads(metadata["fleet"])), metadata
                return restored(owner, options, arrays), metadata
            except (ValueError, TypeError, IndexError) as error:
                raise ValueError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error
    raise ValueError(
        f"{path} was saved with weights {stored[1]['weights']}, but this model has "
        f"{weights.fingerprint}."
    )
