-- One row per campaign and day. The build adds R*, which it finds from the auctions' prices.
CREATE OR REPLACE TEMP TABLE episodes AS
WITH totals AS (
    SELECT
        episode,
        sum(auctions)::BIGINT AS auctions,
        sum(winnable_auctions)::BIGINT AS winnable_auctions,
        sum(wins)::BIGINT AS wins,
        sum(spend) AS spend,
        sum(value_offered) AS value_offered,
        sum(value_won) AS value,
        sum(conversions) AS conversions,
        sum(revenue) AS revenue,
        count(*) AS active_steps,
        min(step) AS first_step,
        max(step) AS last_step,
        max(step) FILTER (spend > 0) AS last_paid_step
    FROM steps
    GROUP BY ALL
),

decided AS (
    SELECT
        episode,
        count(density) AS explored_steps,
        avg(bid_lower::DOUBLE) > 0.5 AS bids_shaded
    FROM acted
    GROUP BY ALL
),

outcomes AS NOT MATERIALIZED (
    SELECT
        *,
        coalesce(exposure, 1) AS shown,
        value * shown AS value_if_won,
        coalesce(other_cost, price * shown) AS cost_if_won,
        CASE WHEN first_price THEN bid * shown ELSE cost_if_won END AS cost_of_bid,
        bid >= price AND NOT lost_downstream AS wins_again
    FROM auctions
),

-- What a lower multiplier would have won, and whether stage 1 would have let it try.
stage1 AS (
    SELECT
        episode,
        avg(enters_lower) FILTER (uncapped) AS volume_kept,
        sum(enters_lower * cost_if_won) FILTER (wins_lower)
            / nullif(sum(cost_if_won) FILTER (wins_lower), 0) AS spend_kept,
        sum(enters_lower * value_if_won) FILTER (wins_lower)
            / nullif(sum(value_if_won) FILTER (wins_lower), 0) AS value_kept
    FROM (
        SELECT
            *,
            getvariable('probe') * bid >= price AS wins_lower,
            (getvariable('probe') * bid >= prerank_price / prerank_value * value)::DOUBLE
                AS enters_lower
        FROM outcomes
        WHERE prerank_price IS NOT NULL AND prerank_value > 0
    )
    GROUP BY episode
),

-- A sum that is multiplied by a flag takes half the time of one with FILTER.
reports AS (
    SELECT
        episode,
        count_if(first_price) / count(*) AS first_price_share,
        first_price_share > 0.5 AS first_price,
        count_if(type_inferred) / count(*) AS inferred_type_share,
        count_if(NOT won AND bid > 0)::BIGINT AS losses,
        count_if(won AND NOT priced)::BIGINT AS unpriced_wins,
        count_if(NOT won AND bid > 0 AND NOT priced)::BIGINT AS unpriced_losses,
        count_if(lost_downstream)::BIGINT AS downstream_losses,
        unpriced_losses >= 0.5 * losses AS censored,
        -- If most bids that beat their price lost, the columns disagree: that is no chance.
        downstream_losses > count_if(won)::BIGINT AS columns_disagree,
        sum(price * priced::DOUBLE) / nullif(count_if(priced), 0) AS mean_market_price,
        max(price) AS largest_price,
        max(value) AS largest_value,
        coalesce(sum(price * shown * won::DOUBLE), 0) AS prices_of_wins,
        coalesce(sum(bid * shown * won::DOUBLE), 0) AS bids_of_wins,
        coalesce(sum(cost_of_bid * wins_again::DOUBLE), 0)
            + if(columns_disagree, sum(cost_of_bid * lost_downstream::DOUBLE), 0)
            AS replayed_spend,
        coalesce(sum(value_if_won * wins_again::DOUBLE), 0)
            + if(columns_disagree, sum(value_if_won * lost_downstream::DOUBLE), 0)
            AS replayed_value
    FROM outcomes
    GROUP BY episode
)

SELECT
    episode,
    day,
    campaign_id,
    tags.policy_id,
    terms.* EXCLUDE (episode, day, campaign_id, auction_type),
    COLUMNS('^first_price|^inferred_type_share$|losses$|^unpriced_wins$|^censored$'),
    totals.* EXCLUDE (episode),
    coalesce(explored_steps, 0) AS explored_steps,
    coalesce(bids_shaded, false) AS bids_shaded,
    CASE WHEN spend >= 0.99 * last_budget THEN 'budget_spent' ELSE 'day_over' END AS end_reason,
    COLUMNS('^mean_market_price$|^largest_|_of_wins$|^replayed_'),
    ln(nullif(volume_kept, 0)) / ln(getvariable('probe')) AS stage1_volume_elasticity,
    ln(nullif(spend_kept, 0)) / ln(getvariable('probe')) AS stage1_spend_elasticity,
    ln(nullif(value_kept, 0)) / ln(getvariable('probe')) AS stage1_value_elasticity
FROM terms
JOIN tags USING (episode)
JOIN totals USING (episode)
JOIN reports USING (episode)
LEFT JOIN stage1 USING (episode)
LEFT JOIN decided USING (episode)
ORDER BY episode
