"""The last line of defence. It judges the model by the readings, so it holds for any weights."""
