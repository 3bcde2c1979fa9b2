"""What the names of files and classes mean, and the files in which users label and annotate photos."""
