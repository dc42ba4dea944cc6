"""The one lifecycle of every order. Each of `kinds/` supplies only what differs."""
