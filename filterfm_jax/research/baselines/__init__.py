"""The paper's learned baselines (Appendix A.2 to A.4). Each is trained for one kind of system."""
