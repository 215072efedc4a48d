-- `performance` summed over all but one of its keys.
CREATE MACRO performance_by(key) AS TABLE
SELECT
    COLUMNS(lambda name: name = key),
    sum(auctions)::BIGINT AS auctions,
    sum(wins)::BIGINT AS wins,
    sum(spend) AS spend,
    sum(value) AS value,
    sum(conversions) AS conversions,
    sum(revenue) AS revenue,
    sum(wins) / sum(auctions) AS win_rate,
    sum(spend) / nullif(sum(conversions), 0) AS cpa,
    sum(revenue) / nullif(sum(spend), 0) AS roi,
    sum(still_to_come) AS still_to_come,
    sum(spend) / nullif(coalesce(sum(conversions), 0) + sum(still_to_come), 0) AS expected_cpa,
    is_incomplete(sum(conversions), sum(still_to_come)) AS cpa_incomplete
FROM performance
GROUP BY ALL
ORDER BY ALL;

CREATE VIEW by_campaign AS FROM performance_by('campaign_id');
CREATE VIEW by_day AS FROM performance_by('day');
CREATE VIEW by_policy AS FROM performance_by('policy_id');
