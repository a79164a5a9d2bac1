"""One file for an auditor: a sealed folder, zipped, that describes a model and holds none of its rows."""
