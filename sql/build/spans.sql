-- One row per campaign with rows on a day of the lake: the times of its first and its last.
SELECT campaign_id, epoch_us(min(ts)) AS first_us, epoch_us(max(ts)) AS last_us
FROM impressions
GROUP BY ALL
ORDER BY campaign_id
