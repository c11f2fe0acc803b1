"""The command-line interface and the file-to-file restoration pipeline."""
