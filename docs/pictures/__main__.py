"""Remakes the manual's pictures with the shipped weights: python -m docs.pictures [NAME ...]"""

import sys
from pathlib import Path

import matplotlib

from docs.pictures import diagrams, guides, tutorial

PICTURES = tutorial.PICTURES | guides.PICTURES | diagrams.PICTURES
STYLE = {"font.size": 9, "axes.titlesize": 9.5, "axes.titlelocation": "left", "savefig.dpi": 110}

with matplotlib.rc_context(STYLE):
    for name in sys.argv[1:] or PICTURES:
        PICTURES[name](path := Path(__file__).with_name(f"{name}.png"))
        print(path)
