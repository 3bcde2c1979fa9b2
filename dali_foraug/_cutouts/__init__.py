"""The parts of `segment`'s output that `pack` also reads: the journal, and the rejected and doubtful cut-outs."""
