-- Which rows with one id, at about one time, are really bids in one auction. Ids may be only a
-- counter within each campaign, so the rows must agree on who won and on the price.
-- `entries` has each row's `lot`, which numbers its id and time, and its campaign's `member`.
-- The result has the rows of the campaigns that meet others.
WITH lots AS (
    SELECT
        lot,
        count_if(won) AS wins,
        coalesce(count(slot) FILTER (won) = bit_count(bit_or(1 << (slot % 16)) FILTER (won)), true)
            AS slots_differ,
        greatest(max(slot) FILTER (won), count_if(won)) AS slots,
        min(bid) FILTER (won) AS lowest_win,
        max(bid) FILTER (NOT won) AS highest_loss,
        count(to_beat) AS prices,
        min(to_beat) AS lowest_price,
        max(to_beat) AS highest_price
    FROM (
        SELECT *, CASE WHEN NOT won AND market_price > 1.01 * bid THEN market_price END AS to_beat
        FROM entries
    )
    GROUP BY lot
    HAVING min(member) < max(member)
),

checked AS MATERIALIZED (
    SELECT
        lot,
        (wins > 0 AND highest_loss IS NOT NULL) OR prices > 1 AS could_disagree,
        slots_differ AND slots <= 8
            AND coalesce(highest_loss <= lowest_win, true)
            AND coalesce(highest_price <= 1.01 * lowest_win, true)
            -- At a DSP, a line item that lost the internal auction had another price to beat.
            AND coalesce(lowest_price >= 0.99 * highest_price OR lowest_price <= 1.01 * highest_loss,
                true)
            AS agrees
    FROM lots
),

overall AS (
    SELECT count_if(agrees) / (count(*) + 3) AS agreement FROM checked WHERE could_disagree
),

-- A campaign with few such auctions goes by the others.
meeting AS (
    SELECT member
    FROM entries
    LEFT JOIN checked USING (lot)
    CROSS JOIN overall
    GROUP BY member, agreement
    HAVING (count(*) FILTER (agrees AND could_disagree) + 10 * agreement)
            / (count(*) FILTER (could_disagree) + 10) >= 0.9
        AND count(*) FILTER (agrees) >= 0.01 * count(*)
)

SELECT position, agrees IS true AS agrees
FROM entries
SEMI JOIN meeting USING (member)
LEFT JOIN checked USING (lot)
ORDER BY position
