"""From whatever users hold to one canonical batch."""
