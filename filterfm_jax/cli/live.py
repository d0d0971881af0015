"""`filterfm filter -`: one estimate per row as it arrives, in constant memory."""

import contextlib
import dataclasses
import io
import itertools
import math
import sys
import threading
import time
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from filterfm_jax.cli import flags, growing, loading, reading
from filterfm_jax.cli.destination import alone_with, check_outputs, text_output
from filterfm_jax.cli.follower import Follower, Place
from filterfm_jax.cli.journal import Journal
from filterfm_jax.model import frames, pieces
from filterfm_jax.model.fleet import Key, named
from filterfm_jax.tables.limits import bounded_lines
from filterfm_jax.tables.output import csv_line, defused
from filterfm_jax.tables.rows import Row, RowReader

_SAVE_EVERY_SECONDS = 5.0
_REPLAYED_BYTES = 2**21

Rows = Iterator[tuple[int, Row]]


class _Saver:
    """Saves the latest place from a thread of its own, so that an idle stream is saved too."""

    def __init__(
        self, follower: Follower, place: Place, path: Path | None, journal: Journal | None
    ) -> None:
        self.place, self._follower, self._path, self._journal = place, follower, path, journal
        self._saved: Place | None = None
        self._done, self._thread = threading.Event(), threading.Thread(target=self._keep_saving)

    def start(self) -> None:
        self._save()
        self._thread.start()

    def stop(self) -> None:
        self._done.set()
        self._thread.join()
        self._save()

    def _save(self) -> None:
        place = self.place
        if place is not self._saved:
            if self._journal:
                self._journal.sync()  # A state must never be ahead of the output.
            if self._path:
                self._follower.save(self._path, place)
            self._saved = place

    def _keep_saving(self) -> None:
        """A large fleet is saved less often, so that saving takes a tenth of the time at most."""
        took = 0.0
        while not self._done.wait(max(_SAVE_EVERY_SECONDS, 10 * took)):
            try:
                began = time.monotonic()
                self._save()
                took = time.monotonic() - began
            except OSError as error:
                flags.say(f"warning: the state could not be saved ({error}); trying again.")


def _is_blank(result: object) -> bool:
    return isinstance(result, float) and math.isnan(result)


def _caught_up(follower: Follower, place: Place, journal: Journal, resuming: bool) -> Place:
    """Takes in the rows that were answered after the last save, which the output still holds.

    With no saved state, the output's latest rows make a new one.
    """
    width = len(follower.reader.names)
    saved = place.written if place.output == str(journal.path) else journal.size
    for cells in journal.rows(saved if resuming else journal.size - _REPLAYED_BYTES):
        row = follower.reader.parse((cells + [""] * width)[:width])
        moved, results, _ = follower.advance(place, row)
        # A garbled row was filled out with blanks, and now only looks whole.
        garbled = (
            not any(cells[width:]) and results is not None and not any(map(_is_blank, results))
        )
        place = place if garbled else moved
    return dataclasses.replace(
        place, output=str(journal.path), written=journal.size, rejected=None, verdicts=None
    )


def _unanswered(follower: Follower, rows: Rows, place: Place, journal: Journal) -> Rows:
    """Skips the rows that a restarted source sends again. Only their times can identify them."""
    answered: Iterator[list[str]] | None = None
    for number, row in rows:
        cells = [str(defused(cell)) for cell in row.cells]
        if answered is None:
            last = follower.clock(place, row).last
            if row.time is None or not last or row.time > Decimal(last):
                return itertools.chain([(number, row)], rows)
            answered = itertools.dropwhile(lambda x, c=cells: x[: len(c)] != c, journal.rows())  # type: ignore[misc]
        if next(answered, [])[: len(cells)] != cells:
            return itertools.chain([(number, row)], rows)
    return rows


def _unseen(follower: Follower, rows: Rows, saver: _Saver, skipped: Counter[Key]) -> Rows:
    """With no output to compare, each series skips the rows that its saved state covers.

    `skipped` counts those that have not proved to be the very rows that it took.
    """
    start, known = saver.place, defaultdict[Key, set[int]](set)
    before = dict[Key, Decimal]()
    for number, row in rows:
        key, place = follower.key(row), saver.place
        if row.time is not None:
            if row.time < before.get(key, row.time):  # What follows may be another clock's.
                known[key].clear()
            before[key] = row.time
        moved = follower.clock(place, row).last != follower.clock(start, row).last
        if moved or key not in start.fleet.tracks or not follower.has_seen(place, row, known[key]):
            yield number, row
        elif known[key]:
            del skipped[key]
        else:
            skipped[key] += 1


def _start(options: Namespace) -> tuple[Follower, Rows]:
    spelling, hints = flags.spelling(options), flags.hints(options)
    model = loading.model_for(options)
    text = io.TextIOWrapper(sys.stdin.buffer, encoding=spelling.encoding, errors="replace")
    whole = growing.whole_lines(bounded_lines(text)) if options.state else bounded_lines(text)
    lines = ((number, line) for number, line in enumerate(whole, 1) if line.strip())
    choices = frames.for_model(flags.choices(options), model)
    reader, rest = RowReader.from_start(lines, spelling, choices)
    binding = frames.Binding.of(model, reader.selection.channels, hints.timed(reader.selection))
    rows = ((number, row) for number, line in rest if (row := reader.read(line)) is not None)
    return Follower(model, reader, binding, flags.fields(options)), rows


def run(options: Namespace) -> None:
    for flag in (
        "plot",
        "sort",
        "header_line",
        "data_line",
        "table",
        "smooth",
        "forecast",
        "every",
    ):
        if getattr(options, flag):
            raise ValueError(f"--{flag.replace('_', '-')} needs a file, not a live stream.")
    check_outputs(Path("/dev/stdin"), output=options.output, state=options.state)
    with contextlib.ExitStack() as stack:
        for path in filter(None, (options.state, options.output)):
            stack.enter_context(alone_with(path))
        follower, rows = _start(options)
        names, selection = follower.reader.names, follower.reader.selection
        added = follower.binding.result_names(names, follower.fields)
        resuming = bool(options.state and options.state.exists())
        if options.forget and not resuming:
            raise ValueError("--forget needs --state, with a state that has been saved.")
        place = follower.load(options.state, options.forget or []) if resuming else follower.start()
        flags.say(*reading.described(selection), *reading.doubts(selection, flags.hints(options)))

        journal = None
        if options.output:
            journal = Journal(options.output, [*names, *added])
            stack.callback(journal.close)
            place = _caught_up(follower, place, journal, resuming)
        else:
            file = stack.enter_context(text_output(None))
            file.write(csv_line([*names, *added]))
            place = dataclasses.replace(place, output="", written=0)
        saver, skipped = _Saver(follower, place, options.state, journal), Counter[Key]()
        saver.start()
        try:
            if journal:
                rows = _unanswered(follower, rows, place, journal)
            elif selection.group_columns:
                rows = _unseen(follower, rows, saver, skipped)
            for number, row in rows:
                with options.stops.deferred():
                    was_stuck = follower.clock(place, row).is_stuck
                    place, results, fault = follower.advance(place, row)
                    if fault:
                        of = f", in {named([key])}" if (key := follower.key(row)) else ""
                        flags.say(f"warning: line {number} {fault}{of}; taken as missing.")
                    if follower.clock(place, row).is_stuck and not was_stuck:
                        flags.say("warning: the clock does not advance; rows are evenly spaced.")
                    found = [math.nan] * len(added) if results is None else results
                    line = csv_line([*row.cells, *("" if _is_blank(x) else x for x in found)])
                    if journal:
                        journal.append(line)
                        place = dataclasses.replace(place, written=journal.size)
                    else:
                        print(line, end="", file=file, flush=True)
                    saver.place = place
        except KeyboardInterrupt:
            pass  # Ctrl-C and SIGTERM are how a live stream ends.
        finally:
            with contextlib.suppress(KeyboardInterrupt), options.stops.deferred():
                saver.stop()
        for message in pieces.about_clocks(skipped, []):
            flags.say(f"warning: {message}")
        if place.rejected is not None:
            counts = zip(selection.channels, place.rejected, strict=True)
            flags.say(f"rejected as outliers: {reading.some(f'{x} {n}' for x, n in counts)}")
        if place.verdicts is not None:
            flags.say(*reading.faults(selection.channels, place.verdicts))
