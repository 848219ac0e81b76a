"""Places outside the warehouse that hold a copy of the published lists."""
