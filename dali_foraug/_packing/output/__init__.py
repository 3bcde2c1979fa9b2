"""The last stage: from converted images to shards, an index and a manifest, in a way that can be resumed."""
