"""The bytes of shards, indexes and manifests, as docs/format.md specifies them."""
