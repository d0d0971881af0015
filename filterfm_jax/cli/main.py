"""The command's arguments, and its one place for turning errors into sentences."""

import argparse
import contextlib
import importlib
import importlib.metadata
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO, cast

from filterfm_jax.cli.stops import Stops
from filterfm_jax.model.options import OPTIONS

_FILE = (
    "a CSV, TSV, .xlsx, .parquet, .npy, JSON-lines, GPX, NMEA, MAT, HDF5, WAV, EDF, C3D, TDMS, "
    "ROS bag, MCAP or ULog file"
)
_MODEL = "a name such as micro, or a saved model's folder; v4 by default"

_SPELLED: dict[str, dict] = {
    "switch": {"action": "store_true"},
    "share": {"type": float, "metavar": "S"},
    "channels": {"metavar": "A,B"},
    "groups": {"metavar": "A,B", "action": "append"},
    "bounds": {"metavar": "A=0:,B=0:100"},
    "speeds": {"metavar": "R|A=R,B=R"},
    "frequencies": {"metavar": "F|A=F,B=F"},
    "lines": {"metavar": "F,G"},
}
_EXCEPTIONS = {"angles": {"metavar": "A:deg,B:rad"}, "quaternions": {"metavar": "A,B,C,D"}}


def _add_hint_flags(command: argparse.ArgumentParser) -> None:
    add: Callable = command.add_argument_group("what you know").add_argument
    add("--noise-std", metavar="S|A=S,B=S", help="the standard deviation of the noise")
    for name, about in OPTIONS.items():
        flag = "--quaternion" if name == "quaternions" else f"--{name.replace('_', '-')}"
        add(
            flag,
            dest=name,
            help=about["help"],
            **_SPELLED[about["kind"]] | _EXCEPTIONS.get(name, {}),
        )
    add("--inputs", metavar="A,B", help="columns of known inputs, such as a motor's command")
    add("--period", metavar="P", help="the usual time between rows, such as 20ms or 1M")


def _add_table_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("columns").add_argument
    add("--table", metavar="NAME", help="the sheet, topic or group, in a file of several")
    add(
        "--time",
        metavar="COL",
        help="the time column, or several such as DATE,TIME; found by default",
    )
    add("--no-time", action="store_true", help="treat the rows as evenly spaced")
    add("--time-format", metavar="FORMAT", help="a strptime format, such as %%d/%%m/%%Y %%H:%%M")
    add("--time-unit", metavar="UNIT", help="what a clock of numbers counts, such as ms or h")
    add("--sort", action="store_true", help="filter in time order; rows keep their places")
    add("--columns", metavar="A,B", help="the columns to filter; all numeric ones by default")
    add("--exclude", metavar="A,B", help="columns to leave alone")
    add("--group", metavar="A,B", action="append", help="columns that tell separate series apart")
    add("--no-group", action="store_true", help="take the table as one series")

    add = command.add_argument_group("how the file is written").add_argument
    add(
        "--na-values",
        metavar="X,A=Y",
        action="append",
        help="cells that mean no reading: X in any column, and Y in column A",
    )
    add(
        "--as-is",
        action="store_true",
        help="do not guess at angles, quaternions or marks such as -9999",
    )
    add("--encoding", default="utf-8-sig", help="the file's text encoding; UTF-8 by default")
    add("--separator", metavar="CHAR", help="the character between fields, or 'tab'")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--header-line", type=int, metavar="N", help="the line that names the columns")
    add("--data-line", type=int, metavar="N", help="the line of the first row of data")
    add("--names", metavar="A,B", help="the names of all the columns, in place of the header's")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="filterfm", description="Take the noise out of sensor readings, with no equations."
    )
    version = importlib.metadata.version("filterfm-jax")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)

    sample = commands.add_parser("example", help="write a small simulated recording")
    sample.add_argument("-o", "--output", type=Path, help="a CSV file; standard output by default")

    command = commands.add_parser("filter", help="filter a table, or a live stream")
    add = command.add_argument
    add("input", help=f"{_FILE}; a folder of Parquet files; or - for a live stream")
    add("-o", "--output", type=Path, help="a CSV or .parquet file; standard output by default")
    add("--plot", type=Path, metavar="FILE", help="also draw a PNG, SVG or PDF figure")
    add("--model", help=_MODEL)
    add("--rate", action="store_true", help="add NAME_rate, the change per unit of time")
    add("--acceleration", action="store_true", help="add NAME_acceleration, the rate's change")
    add(
        "--surprise",
        action="store_true",
        help="add NAME_surprise, how far each reading lay from what was expected",
    )
    add(
        "--smooth",
        action="store_true",
        help="use later rows too, which is more accurate but could not be done live",
    )
    add("--forecast", type=int, metavar="N", help="append N rows that continue each series")
    add("--every", metavar="P", help="write a row at each multiple of P, such as 1min or 1M")
    add(
        "--state",
        type=Path,
        metavar="FILE",
        help="carry on from what FILE remembers of earlier rows, and save to it",
    )
    add(
        "--forget",
        metavar="SERIES",
        action="append",
        help="drop this series from the state, so that it starts afresh",
    )
    _add_hint_flags(command)
    _add_table_flags(command)

    command = commands.add_parser("inspect", help="show how a table would be read")
    command.add_argument("input", help=_FILE)
    _add_hint_flags(command)
    _add_table_flags(command)

    command = commands.add_parser("assess", help="judge, with no truth, whether filtering helps")
    add = command.add_argument
    add("input", help=_FILE)
    add("-o", "--output", type=Path, help="a CSV file; a table on standard output by default")
    add("--smooth", action="store_true", help="give the error that filter --smooth would have")
    add("--plot", type=Path, metavar="FILE", help="also draw a PNG, SVG or PDF figure")
    add("--model", help=_MODEL)
    _add_hint_flags(command)
    _add_table_flags(command)

    command = commands.add_parser("adapt", help="learn a system from its noisy readings alone")
    add = command.add_argument
    add("input", help=_FILE)
    add("-o", "--output", required=True, type=Path, help="a new folder for the model")
    add("--model", help=f"the model to start from: {_MODEL}")
    add("--inputs", metavar="A,B", help="columns of known inputs, such as a motor's command")
    _add_table_flags(command)

    command = commands.add_parser(
        "finetune", help="learn to estimate quantities from a table of their true values"
    )
    add = command.add_argument
    add("input", help="a table of readings beside the true states")
    add("--states", required=True, metavar="A,B", help="the columns that hold the true states")
    add("-o", "--output", required=True, type=Path, help="a new folder for the model")
    add("--model", help=f"the model to start from: {_MODEL}")
    add(
        "--steps",
        type=int,
        metavar="N",
        help="how many updates to train for; by default it follows the table's size",
    )
    _add_table_flags(command)

    command = commands.add_parser("export", help="write the model as C source")
    command.add_argument("--c", required=True, type=Path, metavar="FOLDER", help="a new folder")
    command.add_argument("--model", help=_MODEL)
    return parser


class _Messages(io.TextIOBase):
    """Standard error, which may lose its reader without that ending the work."""

    def __init__(self, stream: TextIO | io.TextIOBase) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            _silence(self._stream)
        return len(text)

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()


def _silence(stream: TextIO | io.TextIOBase) -> None:
    """Python flushes the stream again at exit, which must not fail a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    module = options.command
    if module == "filter":
        module = "live" if options.input == "-" else "filter_file"
    with contextlib.redirect_stderr(cast(TextIO, _Messages(sys.stderr))), Stops() as options.stops:
        try:
            # Each command loads only what it needs, and --help loads none of them.
            importlib.import_module(f"filterfm_jax.cli.{module}").run(options)
        except BrokenPipeError:
            _silence(sys.stdout)
        except KeyboardInterrupt:
            return 128 + options.stops.received
        except (ImportError, OSError, ValueError) as error:
            print(f"filterfm: error: {' '.join(str(error).split())}", file=sys.stderr)
            return 1
    return 0
