"""The price model: what an auction costs to win, from exact prices and from wins and losses.

It models the best rival's bid. An auction's price is that bid or the floor, whichever is higher.
"""
