"""What a Python process shows of itself: from its memory, or through py-spy."""
