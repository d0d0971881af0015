"""Entry points: training, and the measurements that the docs report."""
