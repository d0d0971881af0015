"""What `adapt` adds to a streaming model: a primed start, and learned equations of motion."""
