"""From a file's bytes to the network's input, and boxes back onto the image."""
