"""The paper's model, exactly as Section 4 and Appendix D give it."""
