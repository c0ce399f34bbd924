"""What a live iterator tells of itself: its times and counts, and where its rows came from."""
