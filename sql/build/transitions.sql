-- One row per campaign and step, quiet steps included, until the day or the money ran out.
-- Many small campaigns have far more steps than auctions, so it takes some episodes at a time.
WITH timeline AS (
    SELECT
        episode,
        day,
        campaign_id,
        policy_id AS episode_policy_id,
        unpriced_wins + unpriced_losses = 0 AS all_priced,
        unpriced_losses < losses AS losses_priced,
        budget,
        end_reason,
        if(end_reason = 'budget_spent', last_step, getvariable('steps') - 1) AS final_step,
        unnest(range(final_step + 1))::INTEGER AS step
    FROM episodes
    WHERE episode BETWEEN getvariable('first_episode') AND getvariable('last_episode')
),

joined AS (
    SELECT
        episode,
        day,
        campaign_id,
        step,
        budget,
        end_reason,
        step = final_step AS done,
        coalesce(steps.policy_id, episode_policy_id) AS policy_id,
        coalesce(acted.multiplier, steps.multiplier) AS action,
        planned_multiplier,
        density,
        coalesce(auctions, 0) AS auctions,
        coalesce(winnable_auctions, 0) AS winnable_auctions,
        coalesce(value_offered, 0) AS value_offered,
        coalesce(wins, 0) AS wins,
        coalesce(value_won, 0) AS value_won,
        coalesce(spend, 0) AS spend,
        -- As a bidder would report it. The mean of wins alone would only reflect its own bids.
        CASE WHEN all_priced THEN mean_market_price WHEN losses_priced THEN mean_reported_price END
            AS mean_market_price,
        conversions,
        revenue
    FROM timeline
    LEFT JOIN (
        FROM steps WHERE episode BETWEEN getvariable('first_episode') AND getvariable('last_episode')
    ) AS steps USING (episode, step)
    LEFT JOIN (
        FROM acted WHERE episode BETWEEN getvariable('first_episode') AND getvariable('last_episode')
    ) AS acted USING (episode, step)
)

SELECT
    day,
    campaign_id,
    step,
    policy_id,
    'logged' AS source,
    action,
    coalesce(planned_multiplier, action) AS behaviour_action,
    density,
    budget,
    budget - (sum(spend) OVER so_far - spend) AS money_left,
    budget - sum(spend) OVER so_far AS next_money_left,
    auctions,
    winnable_auctions,
    value_offered,
    wins,
    value_won,
    spend,
    mean_market_price,
    conversions,
    revenue,
    done,
    end_reason
FROM joined
WINDOW so_far AS (PARTITION BY episode ORDER BY step ROWS UNBOUNDED PRECEDING)
ORDER BY episode, step
