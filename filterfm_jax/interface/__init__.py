"""What goes into any filter and what comes out, and the checks of both."""
