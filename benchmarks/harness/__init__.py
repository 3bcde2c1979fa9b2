"""`dali-foraug bench`: runs each contender in a process of its own, times them in turns, and reports."""
