"""Runs notebooks and saves their outputs: python -m docs.notebooks [NAME ...]

The default is the streaming model's three, which take a few minutes in all. Name the paper's two
to run those.
"""

import os
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

QUICK = "filter_your_file", "adapt_to_your_log", "finetune_on_your_simulator"

os.environ |= {"TQDM_DISABLE": "1", "FILTERFM_CHECKOUT": str(Path(__file__).resolve().parents[2])}
for name in sys.argv[1:] or QUICK:
    notebook = nbformat.read(path := Path(__file__).with_name(f"{name}.ipynb"), as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, record_timing=False, coalesce_streams=True)
    text = nbformat.writes(notebook).replace(f"{Path.home()}/", "~/")
    path.write_text(text + "\n", encoding="utf-8")
    print(path)
