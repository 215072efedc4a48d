"""What a night measures: prices, usual days, the response to bids, conversions and steering."""
