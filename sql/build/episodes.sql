-- One row per campaign and day. The build adds R*, which it finds from the stored auctions.
CREATE OR REPLACE TEMP TABLE episodes AS
WITH totals AS (
    SELECT
        campaign_id,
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
        campaign_id,
        count(density) AS explored_steps,
        avg(bid_lower::DOUBLE) > 0.5 AS bids_shaded
    FROM acted
    GROUP BY ALL
),

reports AS (
    SELECT
        campaign_id,
        avg(first_price::DOUBLE) AS first_price_share,
        first_price_share > 0.5 AS first_price,
        avg(type_inferred::DOUBLE) AS inferred_type_share,
        count(*) FILTER (NOT won AND bid > 0) AS losses,
        count(*) FILTER (won AND NOT priced) AS unpriced_wins,
        count(*) FILTER (NOT won AND bid > 0 AND NOT priced) AS unpriced_losses,
        count(*) FILTER (lost_downstream) AS downstream_losses,
        unpriced_losses >= 0.5 * losses AS censored,
        -- If most bids that beat their price lost, the columns disagree: that is no chance.
        downstream_losses <= count(*) FILTER (won) AS losses_are_chance
    FROM auctions
    GROUP BY campaign_id
),

probed AS (
    SELECT
        *,
        bid >= market_price AND NOT (lost_downstream AND losses_are_chance) AS wins_again,
        -- What a lower multiplier would have won, and whether stage 1 would have let it try.
        $probe * bid >= market_price AS wins_lower,
        $probe * bid >= multiplier_to_enter * value AS enters_lower
    FROM auctions
    JOIN (SELECT campaign_id, losses_are_chance FROM reports) USING (campaign_id)
),

replayed AS (
    SELECT
        campaign_id,
        avg(market_price) FILTER (priced) AS mean_market_price,
        max(market_price) AS largest_price,
        max(value) AS largest_value,
        coalesce(sum(market_price * shown) FILTER (won), 0) AS prices_of_wins,
        coalesce(sum(bid * shown) FILTER (won), 0) AS bids_of_wins,
        coalesce(
            sum(
                CASE WHEN first_price THEN bid * shown ELSE cost_if_won END
            ) FILTER (wins_again),
            0
        ) AS replayed_spend,
        coalesce(sum(value_if_won) FILTER (wins_again), 0) AS replayed_value,
        avg(enters_lower::DOUBLE) FILTER (uncapped) AS volume_kept,
        sum(enters_lower::DOUBLE * cost_if_won) FILTER (wins_lower)
            / nullif(sum(cost_if_won) FILTER (wins_lower), 0) AS spend_kept,
        sum(enters_lower::DOUBLE * value_if_won) FILTER (wins_lower)
            / nullif(sum(value_if_won) FILTER (wins_lower), 0) AS value_kept
    FROM probed
    GROUP BY ALL
)

SELECT
    $day AS day,
    campaign_id,
    tags.policy_id,
    terms.* EXCLUDE (campaign_id, auction_type),
    reports.* EXCLUDE (campaign_id, losses_are_chance),
    totals.* EXCLUDE (campaign_id),
    coalesce(explored_steps, 0) AS explored_steps,
    coalesce(bids_shaded, false) AS bids_shaded,
    CASE WHEN spend >= 0.99 * budget THEN 'budget_spent' ELSE 'day_over' END AS end_reason,
    replayed.* EXCLUDE (campaign_id, volume_kept, spend_kept, value_kept),
    ln(nullif(volume_kept, 0)) / ln($probe) AS stage1_volume_elasticity,
    ln(nullif(spend_kept, 0)) / ln($probe) AS stage1_spend_elasticity,
    ln(nullif(value_kept, 0)) / ln($probe) AS stage1_value_elasticity
FROM terms
JOIN tags USING (campaign_id)
JOIN totals USING (campaign_id)
JOIN replayed USING (campaign_id)
JOIN reports USING (campaign_id)
LEFT JOIN decided USING (campaign_id)
ORDER BY campaign_id
