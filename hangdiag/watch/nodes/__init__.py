"""One job watched by many hangdiags, which agree through the report folder."""
