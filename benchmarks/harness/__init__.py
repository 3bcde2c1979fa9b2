"""`dali-foraug bench`: runs each contender (a loader under test) in its own process, and times them in turns."""
