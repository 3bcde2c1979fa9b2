"""What other trainers need to take a ForAugLoader. Each module imports its own trainer. See docs/trainers.md."""
