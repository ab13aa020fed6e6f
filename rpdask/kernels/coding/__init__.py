"""The loops that code one signal after another, and that move the atoms."""
