"""The C core, which runs revision 2 with no compiling at start, and its binding."""
