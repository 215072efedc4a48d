-- The rounds built from impressions, without their context.
SELECT customer_id, round, bid, won, market_price, conversions, campaign_id, day, auctions
FROM impression_rounds
