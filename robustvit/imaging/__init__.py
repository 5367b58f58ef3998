"""One image: decoding it, preprocessing it, and knowing it by its content. Importing this needs no torch."""
