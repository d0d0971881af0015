"""A log that is still being written, whose last line may be only half there."""

import codecs
import collections
import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filterfm_jax.cli import flags
from filterfm_jax.tables import keyed, limits

_COMPARED, _TAIL_BYTES = 200, 2**18
_ALL_DIGITS = 15  # As many as float64 has. A number that is cut after these is the same number.
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")


def _form(line: str) -> tuple[int, int, str, int]:
    """Its separators and quotes, and of its last cell any point or exponent, and what follows."""
    *others, cell = re.split(r"[,;|\t]| +", line.strip("\r\n "))
    end = re.search(r"[.eE](?=[-+]?\d*$)", cell)
    mark, rest = (end[0].lower(), cell[end.end() :]) if end else ("", cell)
    return len(others), line.count('"') % 2, mark, len(rest)


def is_whole(line: str, above: Sequence[str]) -> bool:
    """Whether a line with no line end cannot be the start of a longer one like those `above`."""
    if not line.strip() or line.endswith(("\n", "\r")) or line.rstrip().endswith(">"):
        return True
    if line.lstrip().startswith("{"):
        return keyed.cells_of(line) is not None
    forms = [_form(x) for x in above[len(above) // 2 :] if x.strip()]
    fields, quoted, mark, length = _form(line)
    if not forms or quoted or fields < collections.Counter(x[0] for x in forms).most_common()[0][0]:
        return False
    if not mark and any(x[2] for x in forms):
        return False
    longest = max((x[3] for x in forms if x[2] == mark), default=length + 1)
    return length >= min(longest, _ALL_DIGITS)


def _warn(line: str) -> None:
    flags.say(
        f"warning: the last line ({line[:80]!r}) has no line end, and may be only half written. "
        "It is left for the next run; if it is whole, end it with a newline and run again."
    )


def whole_lines(lines: Iterable[str]) -> Iterator[str]:
    above = collections.deque[str](maxlen=_COMPARED)
    for line in lines:
        if line.endswith("\n") or is_whole(line, list(above)):
            above.append(line)
            yield line
        else:
            _warn(line)


def _last_lines(path: Path, encoding: str) -> list[str]:
    """A file that is not text has none."""
    with path.open("rb") as file:
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        try:
            head = decoder.decode(file.read(_TAIL_BYTES))
        except UnicodeError:  # The reader will say so.
            return []
        skipped = max(path.stat().st_size - 2 * _TAIL_BYTES, 0)
        file.seek(skipped - skipped % 4, 1)
        text = head + decoder.decode(file.read())
    return [] if _BINARY.search(text) else text.splitlines(True)[-_COMPARED:]


@contextlib.contextmanager
def snapshot(source: Path, encoding: str) -> Iterator[Path]:
    """A copy of a text file up to its last whole line, which cannot grow while it is read."""
    size = source.stat().st_size if source.is_file() else 0
    if not 0 < size <= limits.MAX_BYTES or not _last_lines(source, encoding):
        yield source
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(source, Path(folder, source.name)))
        *above, line = _last_lines(copy, encoding) or [""]
        if above and not is_whole(line, above):
            _warn(line)
            length = len(line.encode(encoding, "replace")) - len("".encode(encoding))
            with copy.open("r+b") as file:
                file.truncate(copy.stat().st_size - length)
        try:
            yield copy
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(source))) from error
