-- One row per campaign and day: the logarithm of each level that can jump. A level is null where
-- too few auctions lie behind it, and a mean of 0 must still have a logarithm.
CREATE VIEW levels AS
SELECT
    day,
    campaign_id,
    auctions / greatest(open_part, 0.01) AS whole_day_auctions,
    spent_budget,
    NOT budget_is_logged_spend AND spend > 3 * budget AS overspent,
    ln(wins + 1) AS log_wins,
    CASE WHEN auctions >= 20 THEN ln(value_offered / auctions + 1e-30) END AS value,
    CASE WHEN wins + losses - unpriced_wins - unpriced_losses >= 20 AND wins >= 5
        THEN ln(mean_market_price + 1e-30)
    END AS price,
    -- Lost auctions are the dear ones, so the mean of the known prices also moves when an exchange
    -- changes what it reports. This is 0 if only wins are priced, and 0.5 if losses are as often.
    (1 - unpriced_losses / nullif(losses, 0))
        / nullif(2 - unpriced_losses / nullif(losses, 0) - unpriced_wins / nullif(wins, 0), 0)
        AS loss_reporting,
    CASE WHEN wins >= 20 THEN ln(spend / wins + 1e-30) END AS cost,
    CASE WHEN wins >= 5 AND budget > 0 AND NOT budget_is_logged_spend
        THEN ln(spend / budget + 1e-30)
    END AS budget_use
FROM episodes
