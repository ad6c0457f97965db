"""One reader for each kind of label file. `formats.labels` chooses among them."""
