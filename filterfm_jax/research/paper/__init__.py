"""The paper's model, from Section 4 and Appendix D."""
