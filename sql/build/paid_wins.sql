-- One row per paid win: what its cost says about the type of its auction.
CREATE OR REPLACE TEMP TABLE paid_wins AS
SELECT
    campaign_id,
    context,
    coalesce(logged.auction_type, terms.auction_type) AS stated_type,
    -- Logs round their costs, to whole micros for one.
    abs(cost - bid * coalesce(exposure, 1)) <= 0.01 * cost AS paid_the_bid,
    -- At second price a win pays its bid now and then, when the price is as high.
    paid_the_bid AND coalesce(market_price < 0.99 * bid, true) AS paid_more_than_needed,
    market_price >= 0.99 * bid AS price_is_the_bid
FROM logged
JOIN terms USING (campaign_id)
WHERE won AND cost > 0
