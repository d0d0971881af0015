"""Everything that needs a GPU, in one resumable command. docs/gpu.md describes it."""
