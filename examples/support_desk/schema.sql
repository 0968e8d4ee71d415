-- Each tenant numbers its own customers and tickets.
CREATE TABLE customers (tenant TEXT, id INTEGER, name TEXT NOT NULL, address TEXT NOT NULL, PRIMARY KEY (tenant, id));
CREATE TABLE tickets (tenant TEXT, id INTEGER, subject TEXT NOT NULL, status TEXT NOT NULL, PRIMARY KEY (tenant, id));
CREATE TABLE refunds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    ticket INTEGER NOT NULL,
    cents INTEGER NOT NULL,
    call_key TEXT NOT NULL
);
CREATE TABLE mail (id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, recipient TEXT NOT NULL, text TEXT NOT NULL);

-- Who has looked at or changed a tenant's data, and why.
CREATE TABLE access_log (tenant TEXT, session TEXT, agent TEXT, step INTEGER, purpose TEXT, tool TEXT, trace TEXT);

INSERT INTO customers VALUES
    ('acme', 1, 'Ana', '1 Mill Lane'),
    ('acme', 2, 'Ben', '8 Hill Road'),
    ('globex', 1, 'Cleo', '5 Dock Row');
INSERT INTO tickets VALUES
    ('acme', 1, 'The kettle went to my old address', 'open'),
    ('acme', 2, 'The lamp came broken', 'waiting'),
    ('globex', 1, 'I was charged twice', 'open');
