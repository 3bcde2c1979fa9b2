"""The offline stage: from labelled photos to foregrounds and backgrounds."""
