"""What the paper's experiments share: settings, methods, trained runs, results and figures."""
