"""A row's images: where it shows them, where their files are, and the pixels that are kept."""
