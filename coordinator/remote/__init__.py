"""Starting and finding the two actors, and the one way to call them."""
