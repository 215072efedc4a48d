"""What happened live, beside the replay of the same auctions and beside hindsight."""
