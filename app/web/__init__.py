"""The web page: plain modules and style sheets, and the routes that serve them."""
