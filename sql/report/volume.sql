-- Auctions logged per day.
SELECT day, count(*) AS auctions
FROM impressions
GROUP BY day
ORDER BY day
