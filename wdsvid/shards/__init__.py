"""Format version 1, as docs/format.md specifies it, and reading it as a `Dataset`."""
