-- The built episodes. A log that accounts for its whole budget lacks nothing, however short it is.
CREATE VIEW episodes AS
SELECT
    *,
    NOT budget_is_logged_spend AND spend BETWEEN 0.95 * budget AND 1.05 * budget AS spent_budget,
    coalesce(list_avg(open_share), 1) AS open_part
FROM built_episodes
WHERE NOT partly_logged;

-- Campaigns are compared one by one only as far as memory allows. The smallest say the least.
CREATE VIEW largest_campaigns AS
SELECT campaign_id
FROM built_episodes
GROUP BY campaign_id
ORDER BY sum(auctions) DESC, campaign_id
LIMIT 3000
