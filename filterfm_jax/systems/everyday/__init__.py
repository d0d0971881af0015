"""The corpus of the streaming model: everyday signals, as everyday sensors and loggers give them.

It decides the cases that the readings cannot. Whatever could be either noise or signal is signal
here, unless a hint names it as noise.
"""
