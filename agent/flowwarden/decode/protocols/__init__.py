"""One parser for each protocol whose messages become events. `decode/messages.py` calls them."""
