"""The commands, and reading users' files."""
