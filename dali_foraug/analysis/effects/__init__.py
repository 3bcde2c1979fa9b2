"""`class-effects`: which classes an augmentation harms or helps."""
