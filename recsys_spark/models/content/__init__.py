"""Models in which an item is a vector, learnt from its text or from its company in histories."""
