"""The second stage: from a source's files to labelled images in order, before any is read."""
