"""From events to one history per user: what counts as interest, and when."""
