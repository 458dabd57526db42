"""Tables in files, as people save them."""
