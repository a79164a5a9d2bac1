"""Using a published model: in a chat, on a file of rows, or from Python."""
