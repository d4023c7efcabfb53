"""One thin function for each kind of task."""
