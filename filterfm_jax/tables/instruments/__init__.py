"""Instruments' own formats, each through its field's usual library.

A reader names the file's tables, and loads none until it is asked. A table has its clock in seconds
as `time [s]`, and each unit after its channel's name.
"""
