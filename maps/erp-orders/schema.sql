CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, article text NOT NULL, quantity integer NOT NULL);
CREATE TABLE cancellations (order_id bigint PRIMARY KEY REFERENCES orders, sent_at timestamptz);
INSERT INTO orders (article, quantity) VALUES ('H-2041', 250), ('H-2042', 40);
INSERT INTO cancellations VALUES (2);
