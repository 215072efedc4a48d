-- One row per day and day that it is compared with. Each measure is the day's over the other's.
WITH totals AS (
    SELECT day, sum(auctions) AS auctions, count(*) AS campaigns
    FROM episodes
    GROUP BY day
),

pairs AS (
    SELECT
        this.day,
        other.day AS other_day,
        this.auctions / other.auctions AS total_volume,
        this.campaigns,
        other.campaigns AS other_campaigns,
        row_number() OVER (
            PARTITION BY this.day ORDER BY other.day > this.day, abs(other.day - this.day)
        ) AS nearness
    FROM totals AS this
    JOIN totals AS other ON this.day <> other.day
    -- The first days have few before them, and borrow from those after.
    QUALIFY nearness <= CASE WHEN other.day < this.day THEN $compared ELSE least($compared, 6) END
)

SELECT
    pairs.day,
    other_day,
    total_volume,
    campaigns,
    other_campaigns,
    median(
        CASE WHEN this.spent_budget THEN 1 ELSE coalesce(this.auctions, 0) / other.auctions END
    ) AS typical_volume,
    -- The logarithm of the change, in the lower quartile, median and upper quartile of campaigns.
    quantile_cont(this.value - other.value, [0.25, 0.5, 0.75]) AS value,
    quantile_cont(this.price - other.price, [0.25, 0.5, 0.75]) FILTER (
        coalesce(abs(this.loss_reporting - other.loss_reporting), 0) <= $max_reporting_change
    ) AS price,
    quantile_cont(this.cost - other.cost, [0.25, 0.5, 0.75]) AS cost
FROM pairs
JOIN levels AS other ON other.day = pairs.other_day
LEFT JOIN levels AS this ON this.day = pairs.day AND this.campaign_id = other.campaign_id
GROUP BY ALL
ORDER BY pairs.day, other_day
