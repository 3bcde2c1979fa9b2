"""What a person needs to check the cut-outs: notes, the contact sheet and the review page."""
