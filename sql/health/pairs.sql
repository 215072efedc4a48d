-- One row per day and day that it is compared with. Each measure is the day's over the other's.

-- These are missing for no fault of the logs: their day is not all in yet, or they are closed.
WITH awaited AS (
    SELECT day, campaign_id FROM built_episodes WHERE partly_logged
    UNION
    SELECT day, campaign_id
    FROM (SELECT DISTINCT campaign_id, unnest(closed_weekdays) AS weekday FROM episodes)
    JOIN (SELECT DISTINCT day FROM episodes) ON weekday = isodow(day)
    ANTI JOIN episodes USING (day, campaign_id)
),

totals AS (
    SELECT
        day,
        sum(auctions / greatest(open_part, 0.01)) AS auctions,
        count(*) + (SELECT count(*) FROM awaited WHERE awaited.day = episodes.day) AS campaigns
    FROM episodes
    GROUP BY day
),

compared AS MATERIALIZED (FROM levels SEMI JOIN largest_campaigns USING (campaign_id)),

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
        CASE
            WHEN this.spent_budget THEN 1
            ELSE coalesce(this.whole_day_auctions, 0) / other.whole_day_auctions
        END
    ) AS typical_volume,
    -- The logarithm of the change, in the lower quartile, median and upper quartile of campaigns.
    quantile_cont(this.value - other.value, [0.25, 0.5, 0.75]) AS value,
    quantile_cont(this.price - other.price, [0.25, 0.5, 0.75]) FILTER (
        coalesce(abs(this.loss_reporting - other.loss_reporting), 0) <= $max_reporting_change
    ) AS price,
    quantile_cont(this.cost - other.cost, [0.25, 0.5, 0.75]) AS cost
FROM pairs
JOIN compared AS other ON other.day = pairs.other_day
LEFT JOIN compared AS this ON this.day = pairs.day AND this.campaign_id = other.campaign_id
ANTI JOIN awaited ON awaited.day = pairs.day AND awaited.campaign_id = other.campaign_id
GROUP BY ALL
ORDER BY pairs.day, other_day
