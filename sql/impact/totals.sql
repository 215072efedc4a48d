-- A journey's first and last rows say nothing of how often a round has an auction: they are
-- where it begins and is cut short. The rounds between them do.
SELECT
    count(*) AS journeys,
    sum(rounds) AS rounds,
    sum(rounds_left_out) AS rounds_left_out,
    sum(crowded_rounds) AS crowded_rounds,
    max(last_round) AS last_round,
    (sum(greatest(rounds - 2, 0)) + 1) / (sum(greatest(last_round - first_round - 1, 0)) + 1)
        AS auction_chance,
    sum(first_price_rounds) / greatest(sum(typed_rounds), 1) AS first_price_share
FROM starts
