-- What the customers table says of each journey.
SELECT journey, COLUMNS($columns)
FROM starts
LEFT JOIN customers USING (customer_id)
