"""All that the reader knows of how instruments and programs lay out their files.

To teach it a new one, add a word here. Column names are matched as `words` spells them.
"""

import re

from filterfm_jax.tables.durations import MONTH


def words(name: object) -> str:
    """A name in lower case, with one space between its words and without its unit."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(r"(?<=.)[(\[]", str(name)[:200])[0])
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


_TIME_UNIT = r"(?:[mun]?s|[mun]?secs?|(?:milli|micro|nano)?seconds|min|h|utc)"
CLOCK_NAME = re.compile(
    r"(?:t|ts|tout|x-axis|x_value|secs?|seconds|millis|epoch|zeit|datum"
    r"|(?:elapsed[ _]?|unix[ _]?)?time(?:r|s|[ _]?stamps?)?"
    rf"|date(?:[ _/]?time)?)(?:[ _]?[(\[,].*|[ _]{_TIME_UNIT})?",
    re.IGNORECASE,
)
"""Such a column is the clock, whatever it holds. This one is matched without `words`."""
TIME_WORD = re.compile(
    r"\b(?:\w*(?:time|stamp)s?|clock|epoch|elapsed|micros|millis|secs?|date(?:num)?|timer|tout)\b"
)
"""Such a column holds times if it runs one way, and may otherwise be a measured duration."""
TIME_UNITS = {
    "s|secs?|seconds?": 1,
    "ms|msecs?|millis|millisec(?:ond)?s?": 1e-3,
    "[uµ\u03bc]s(?:ecs?)?|micros|microsec(?:ond)?s?": 1e-6,
    "ns|nsecs?|nanos|nanosec(?:ond)?s?": 1e-9,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?|datenum": 86_400,
    "months?": MONTH,
    "yrs?|years?|yyyy": 12 * MONTH,
}
"""The seconds in each."""
STAMP_PART = re.compile(r".*stamp(?: n?secs?| nanosecs?)?|.*\b(?:nsecs?|nanosecs?)")
RATE_NAME = re.compile(
    r"(?:sampl(?:e|ing) ?|frame |data )?rate|sampl(?:e|ing) ?freq(?:uency)?|fs|srate|fsample|sfreq"
    r"|trajectories|model outputs"
)
"""Beside a number, it states the rows a second. Motion capture puts that under the table's kind."""
STEP_NAME = re.compile(
    r"(?:x ?)?increment|delta [xt]|dt|(?:sampl(?:e|ing)|time) ?(?:interval|period|step)"
)
START_NAME = re.compile(r"start|x ?0|t ?0|x origin")
SCALE_NAME = re.compile(r"(?:.* )?(?:gain|scale|scaling|slope|multiplier)(?: factor)?")
"""An attribute that may stand between a stored number and its unit."""
RANGE_END = re.compile(r"start|stop")
"""A query's range, which databases repeat on every row."""
DATE_PARTS = {
    "year": "year|yr|yyyy|yy",
    "month": "month|mon|mo|mm",
    "day": "day|dy|dd|da",
    "day of year": "doy|day of year|do y|jday|yday|julian(?: day)?|jd|day",
    "hour": "hour|hr|hh",
    "hour and minute": "hh ?mm|hour|hr|h(?:ou)?r ?mi?n(?:ute)?|time",
    "minute": "minute|min|mn|mm|mi",
    "second": "second|sec|ss",
}
EPOCH_PARTS = re.compile(r"(.*?) ?secs?"), re.compile(r"(.*?) ?n(?:ano)?secs?")
ZONE_NAME = re.compile(r"tz(?: cd)?|time ?zone")
ZONES = {
    0: "Z UT UTC GMT WET",
    1: "BST IST WEST CET MET MEZ",
    2: "CEST MEST MESZ EET",
    3: "EEST MSK",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
    -2.5: "NDT",
    -3: "ADT",
    -3.5: "NST",
    -4: "AST EDT",
    -5: "EST CDT",
    -6: "CST MDT",
    -7: "MST PDT",
    -8: "PST AKDT",
    -9: "AKST HDT",
    -10: "HST",
}
"""Hours east of Greenwich. Only a change of zone matters, so a name is the one that has a twin."""

COUNTER_NAME = re.compile(
    r"(?:.* )?(?:seq|sequence|frame|(?:frame|sample) (?:no|num|number|index))"
)
IDENTIFIER_NAME = re.compile(
    r"(?:.* )?(?:id|no|cd|code|serial)|table|station|site|(?:spare|reserved|unused)(?: ?\d+)?"
)
SERIES_NAME = re.compile(r"entity id|field|site no|(?:sensor|device|station|series) (?:id|name)")
"""Two values in such a column are two series."""
SERIES_HINT = re.compile(
    r"(?:.* )?(?:id|name)|sensor|device|station|site|node|host|topic|tag|channel|variable|metric"
    r"|measurement|parameter|series|symbol|location"
)
"""Two values in such a column are two series if their rows take turns."""
NO_READING = re.compile(
    r"unavailable|unknown|undefined|missing|(?-i:MM?)|nil|err(?:or)?|bad|no ?data|\*+",
    re.IGNORECASE,
)
"""These may mean no reading, and so do not make a column text. `--na-values` has to confirm it."""
ANGLE_NAME = re.compile(
    r"(?:.* )?(?:\w*dir|direction|wd|heading|hdg|bearing|course|azimuth|yaw|angle|phase)"
    r"(?: deg\w*| rad\w*)?"
)
QUATERNION_NAMES = ("wxyz", "xyzw", "0123", "1234", "ijkr")

PREAMBLE_END = re.compile(r"\*+End_of_Header\*+|endheader|\[data\]", re.IGNORECASE)
UNIT = re.compile(
    r"[(\[].*[)\]]|[^a-z]*|(?:[munkµ]|milli|micro)?(?:[smgvaw]|hz|pa|sec|second|volt|amp|meter|metre)s?"
    r"|deg\w*|rad|bar|ppm|rpm|min|ts|rn|smp|avg|.*[°/%²].*|#?yr|mo|dy|mn|hpa|nmi|ft|\d+[sdn]",
    re.IGNORECASE,
)
"""A cell of a row of units, or of formats, under the header."""
QUANTITY = re.compile(
    r"(?!\d+s$)(.*\d) ?(°[CF]?|%(?:RH|H)?|dBm?|pp[mb]|rpm|deg[CF]?|psi|km/h|m/s|mph|lx|lux"
    r"|(?:[nµumkMh]?)(?:[VAWNJsgmLlK]|Wh|VA|Pa|Hz|bar|Ω))"
)
"""A number with its unit after it. 15s is a column's format, in a river gauge's file."""
PREFIXES = {"n": 1e-9, "µ": 1e-6, "u": 1e-6, "m": 1e-3, "h": 1e2, "k": 1e3, "M": 1e6}
NAMING_ROWS = ("bodyparts", "individuals", "name")
"""A header row with one of these labels joins the names below it, if it spans several columns."""
SKIPPED_ROWS = ("scorer", "id", "type", "parent")

OTHER_FORMATS = {
    "a NetCDF file of the CDF-5 kind": (b"CDF\x05", ""),
    "an Arrow or Feather file": (b"ARROW1 FEA1", ".arrow .feather"),
    "an SQLite database": (b"SQLite", ".db .db3 .sqlite"),
    "a pickle": (b"\x80\x02 \x80\x03 \x80\x04 \x80\x05", ".pkl .pickle"),
    "an old Excel (.xls) workbook": (b"\xd0\xcf\x11\xe0", ".xls"),
    "an OpenDocument (.ods) sheet": (b"", ".ods"),
    "a NumPy (.npz) archive": (b"", ".npz"),
    "a Word (.docx) document": (b"", ".docx"),
    "a zip archive": (b"PK\x03\x04", ".zip"),
    "a gzip archive": (b"\x1f\x8b", ".gz"),
    "a bzip2 archive": (b"BZh", ".bz2"),
    "an xz archive": (b"\xfd7zXZ", ".xz"),
    "a Zstandard archive": (b"\x28\xb5\x2f\xfd", ".zst"),
    "a PDF document": (b"%PDF", ".pdf"),
    "a PNG image": (b"\x89PNG", ".png"),
    "a JPEG image": (b"\xff\xd8\xff", ".jpg .jpeg"),
    "a RIFF file other than WAV": (b"RIFF", ".avi"),
    "a FIT file": (b"", ".fit"),
}
"""How each starts, and what it is called. Both list their choices with spaces between."""
