"""Instruments' own formats, each decoded by its field's usual library.

A reader lists a file's tables and what it leaves out, and loads a table only when it is asked.
"""
