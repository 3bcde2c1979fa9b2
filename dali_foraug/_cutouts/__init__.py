"""The records in `segment`'s output that `pack` reads too: the journal, the rejections and the doubts."""
