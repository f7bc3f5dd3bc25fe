"""Arrays, labels and argument checks that every other layer uses."""
