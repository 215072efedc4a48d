-- The built episodes. A log that accounts for its whole budget lacks nothing, however short it is.
CREATE VIEW episodes AS
SELECT
    *,
    NOT budget_is_logged_spend AND spend BETWEEN 0.95 * budget AND 1.05 * budget AS spent_budget,
    coalesce(list_avg(open_share), 1) AS open_part
FROM built_episodes
WHERE NOT partly_logged
