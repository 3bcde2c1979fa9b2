"""The third stage, in worker processes: from an image's files to the JPEGs and the mask that a pack stores."""
