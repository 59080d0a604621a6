"""One module for each image format. Each checks what a file will cost before it is decoded."""
