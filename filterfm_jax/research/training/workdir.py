"""A run's folder: the settings it was started with, its checkpoints and its metrics."""

import dataclasses
import json
import math
from pathlib import Path

import jax
import orbax.checkpoint as ocp
from flax import traverse_util

from filterfm_jax.legacy import v1
from filterfm_jax.research.training.config import OPERATIONAL, TrainConfig
from filterfm_jax.research.training.step import TrainState
from filterfm_jax.store import formats
from filterfm_jax.store.atomic import staged
from filterfm_jax.store.settings import EXECUTION, to_dict


def _name_the_front_end(settings: dict[str, object]) -> dict[str, object]:
    implied = {"model": v1.architecture()} if settings["preset"] == "streaming" else {}
    return {**settings, **traverse_util.flatten_dict(implied, sep=".")}


_MIGRATIONS = (_name_the_front_end,)
FORMAT_VERSION = len(_MIGRATIONS) + 1


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come. `seconds` counts all its sittings.

    `stepping_seconds` leaves out compiling, validating and saving.
    """

    step: int = 0
    seconds: float = 0.0
    stepping_seconds: float = 0.0
    best_score: float | None = None
    validations_since_best: int = 0


def identity(config: TrainConfig) -> dict[str, object]:
    """The settings that decide what a run computes."""
    flat = traverse_util.flatten_dict(to_dict(config), sep=".")
    ignored = OPERATIONAL | {f"model.{name}" for name in EXECUTION}
    return json.loads(json.dumps({key: x for key, x in flat.items() if key not in ignored}))


def _stored_settings(path: Path) -> dict:
    stored = json.loads(path.read_text(encoding="utf-8"))
    return formats.upgraded(stored["settings"], stored["format_version"], _MIGRATIONS, path)


def stored_config(folder: Path) -> TrainConfig:
    settings = traverse_util.unflatten_dict(_stored_settings(folder / "run.json"), sep=".")
    return TrainConfig.from_dict(settings)


def check_settings(folder: Path, config: TrainConfig) -> None:
    """Refuses a folder that holds something other than this same run."""
    path = folder / "run.json"
    if not path.exists():
        if (folder / "model").exists():
            raise ValueError(f"{folder} holds a model but no run; choose another --workdir.")
        return
    before, settings = _stored_settings(path), identity(config)
    changes = [
        f"{key} was {old!r} and is now {settings.get(key)!r}"
        for key, old in before.items()
        if settings.get(key) != old
    ]
    if changes:
        raise ValueError(
            f"{folder} holds a run with other settings ({'; '.join(changes[:4])}): "
            "restore them, or choose another --workdir."
        )


class Workdir:
    """Only the leading process writes its files; every process takes part in a checkpoint."""

    def __init__(self, folder: Path, config: TrainConfig) -> None:
        self.folder = folder.resolve()  # Orbax refuses relative paths.
        self.leader = jax.process_index() == 0
        check_settings(self.folder, config)
        if self.leader and not (self.folder / "run.json").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with staged(self.folder / "run.json") as scratch:
                record = {"format_version": FORMAT_VERSION, "settings": identity(config)}
                scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        self._manager = ocp.CheckpointManager(
            self.folder / "checkpoints",
            options=ocp.CheckpointManagerOptions(
                max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
            ),
        )

    def restore(self, shapes: TrainState) -> tuple[TrainState, Progress] | None:
        """The latest checkpoint, laid out as `shapes` asks, whatever devices wrote it."""
        step = self._manager.latest_step()
        if step is None:
            return None
        wanted = ocp.args.Composite(
            state=ocp.args.StandardRestore(shapes), progress=ocp.args.JsonRestore()
        )
        found = self._manager.restore(step, args=wanted)
        return found["state"], Progress(**found["progress"])

    def progress(self) -> Progress:
        """That of the latest checkpoint."""
        if (step := self._manager.latest_step()) is None:
            return Progress()
        wanted = ocp.args.Composite(progress=ocp.args.JsonRestore())
        return Progress(**self._manager.restore(step, args=wanted)["progress"])

    def save(self, state: TrainState, progress: Progress) -> None:
        contents = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        try:
            self._manager.save(progress.step, args=contents)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = str(error).split(" [")[0]
            raise OSError(
                f"Could not write the checkpoint of step {progress.step} in {self.folder} "
                f"({cause}); earlier checkpoints are intact."
            ) from error

    def log(self, record: dict[str, float]) -> None:
        """Appends a line of strict JSON, in which a non-finite number is null."""
        if self.leader:
            clean = {key: x if math.isfinite(x) else None for key, x in record.items()}
            with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
                file.write(json.dumps(clean) + "\n")

    def rewind_log(self, step: int) -> None:
        """Drops the lines after `step`, which a resumed run writes again, and any torn line."""
        path = self.folder / "metrics.jsonl"
        if self.leader and path.exists():
            lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
            kept = [x for x in lines if x.endswith("}\n") and json.loads(x)["step"] <= step]
            with staged(path) as scratch:
                scratch.write_text("".join(kept), encoding="utf-8")
