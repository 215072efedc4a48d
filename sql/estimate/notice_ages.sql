-- How many win notices came so many steps after their auction's step. Later ones count as the last.
SELECT
    least(greatest(epoch_us(ts) // $step_us - epoch_us(auction_ts) // $step_us, 0), $last_age) AS age,
    count(*) AS notices
FROM (
    SELECT min(ts) AS ts, auction_ts
    FROM wins
    WHERE auction_ts IS NOT NULL
    GROUP BY impression_id, campaign_id, auction_ts
)
GROUP BY age
