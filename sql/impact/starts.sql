-- Numbers the journeys to be read. One customer in five is held out, and always the same ones,
-- so that no registered model has learned from a customer that the gate scores it on.
CREATE TEMPORARY TABLE starts AS
WITH rounds AS (
    -- An ingested journey counts from its start. Impressions go on for ever, so their latest count.
    SELECT *, coalesce(rounds_ago < $max_rounds, round <= $max_rounds) AS counts
    FROM impact_journeys
),

journeys AS (
    SELECT
        customer_id,
        campaign_id,
        min(round) FILTER (counts) AS first_round,
        max(round) FILTER (counts) AS last_round,
        count(*) FILTER (counts) AS rounds,
        count(*) FILTER (NOT counts) AS rounds_left_out,
        count(*) FILTER (counts AND auctions > 1) AS crowded_rounds,
        count(*) FILTER (counts AND auction_type = 'first_price') AS first_price_rounds,
        -- An ingested round of no stated type is at second price. A lost impression's is unknown.
        count(*) FILTER (counts AND (auction_type IS NOT NULL OR auctions IS NULL)) AS typed_rounds
    FROM rounds
    WHERE $campaign::VARCHAR IS NULL OR campaign_id = $campaign
    GROUP BY customer_id, campaign_id
)

SELECT
    *,
    (row_number() OVER (ORDER BY customer_id, campaign_id) - 1)::INTEGER AS journey,
    (dense_rank() OVER (ORDER BY customer_id) - 1)::INTEGER AS customer
FROM journeys
WHERE rounds > 0
  AND ($held_out::BOOLEAN IS NULL OR (md5_number_lower(customer_id) % 5 = 0) = $held_out)
