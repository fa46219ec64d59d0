"""The training path: from packets to pixels and sound."""
