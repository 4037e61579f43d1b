CREATE TABLE customers (id serial PRIMARY KEY, name text CHECK (length(name) > 0), made timestamptz DEFAULT now());
CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE);
CREATE TABLE items (order_id int REFERENCES orders ON DELETE SET NULL);
CREATE TABLE notes (customer int REFERENCES customers);
CREATE TABLE plain (a int);
CREATE TABLE "Odd ""name"", {x}\" (a int);
CREATE TABLE "café" (a int);
CREATE UNLOGGED TABLE scratch (a int);
CREATE SEQUENCE counter;

CREATE SCHEMA app;
CREATE UNLOGGED TABLE app.plain (a int);
CREATE SCHEMA hidden;
CREATE UNLOGGED TABLE hidden.plain (a int);
GRANT USAGE ON SCHEMA app TO PUBLIC;

CREATE TABLE events (day int) PARTITION BY RANGE (day);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (day);
CREATE TABLE events_1a PARTITION OF events_1 FOR VALUES FROM (0) TO (5);
CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (10) TO (20);
CREATE TABLE parent (a int);
CREATE UNLOGGED TABLE child () INHERITS (parent);

CREATE VIEW v_plain AS SELECT a FROM plain;
CREATE VIEW v_nested AS SELECT * FROM v_plain WHERE EXISTS (SELECT FROM customers);
CREATE VIEW v_scratch AS SELECT a FROM scratch;
CREATE VIEW v_random AS SELECT random();
CREATE VIEW v_next AS SELECT nextval('counter');
CREATE VIEW v_now AS SELECT now();
CREATE VIEW v_date AS SELECT current_date;
CREATE VIEW v_late_now AS SELECT 'now'::text::timestamptz;
CREATE VIEW v_user AS SELECT current_user;
CREATE VIEW v_locks AS SELECT a FROM plain FOR UPDATE;
CREATE VIEW v_advisory AS SELECT pg_try_advisory_lock(1);
CREATE VIEW v_sets AS SELECT set_config('App.Seen', 'x', false);
CREATE VIEW v_read_only AS SELECT current_setting('transaction_read_only');
CREATE VIEW v_catalog AS SELECT relname FROM pg_class;
CREATE MATERIALIZED VIEW frozen AS SELECT random() FROM scratch;

CREATE TABLE tenants (id int);
CREATE TABLE guarded (tenant int);
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON guarded USING (tenant = current_setting('app.tenant')::int AND tenant IN (SELECT id FROM tenants));

CREATE TABLE audit (id serial);
CREATE TABLE ruled (a int);
CREATE RULE copies AS ON INSERT TO ruled DO ALSO INSERT INTO audit DEFAULT VALUES;

CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.at := now(); RETURN NEW; END $$;
CREATE FUNCTION record_it() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO audit DEFAULT VALUES; RETURN NEW; END $$;
CREATE FUNCTION set_tenant(id int) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.tenant', id::text, false) $$;
CREATE FUNCTION remember() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN PERFORM set_tenant(1), pg_advisory_lock(1); RETURN NEW; END $$;
CREATE TABLE touched (at timestamptz);
CREATE TRIGGER t BEFORE UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE audited (a int);
CREATE TRIGGER t AFTER DELETE ON audited FOR EACH ROW EXECUTE FUNCTION record_it();
CREATE TABLE remembered (a int) PARTITION BY LIST (a);
CREATE TABLE remembered_1 PARTITION OF remembered DEFAULT;
CREATE TRIGGER t AFTER INSERT ON remembered FOR EACH ROW EXECUTE FUNCTION remember();

CREATE FUNCTION twice(a int) RETURNS int IMMUTABLE LANGUAGE sql AS $$ SELECT a * 2 /* € */ $$;
CREATE FUNCTION lies() RETURNS bigint IMMUTABLE LANGUAGE sql AS $$ SELECT count(*) FROM plain $$;
CREATE FUNCTION count_scratch() RETURNS bigint STABLE LANGUAGE sql AS $$ SELECT count(*) FROM plain, scratch $$;
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS $$ UPDATE plain SET a = a + 1 RETURNING a $$;
CREATE VIEW v_bump AS SELECT bump();
CREATE FUNCTION login() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN public.Set_Tenant (7); END $$;
CREATE FUNCTION make_temp() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CREATE TEMP TABLE x (); END $$;
CREATE FUNCTION migrate() RETURNS void LANGUAGE plpgsql AS $$ BEGIN /* why */ ALTER TABLE plain ADD b int; END $$;
CREATE FUNCTION run(q text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE q; END $$;
CREATE FUNCTION forever(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN forever(n); END $$;
CREATE FUNCTION last_id() RETURNS bigint LANGUAGE sql AS $$ SELECT lastval() $$;
CREATE FUNCTION overloaded(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION overloaded(text) RETURNS int VOLATILE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION with_default(a float DEFAULT random()) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION compiled(text, text, bool) RETURNS text LANGUAGE internal AS 'set_config_by_name';
CREATE FUNCTION noisy(int, int) RETURNS int LANGUAGE sql AS 'SELECT bump()';
CREATE AGGREGATE noisy_sum(int) (sfunc = noisy, stype = int);
CREATE OPERATOR <+> (function = noisy, leftarg = int, rightarg = int);
CREATE VIEW v_operator AS SELECT 1 <+> 2;
CREATE DOMAIN ticket AS bigint DEFAULT nextval('counter');
CREATE TABLE tickets (id ticket);
CREATE EXTENSION "uuid-ossp";
CREATE EXTENSION citext;
CREATE TABLE keyed (id uuid DEFAULT uuid_generate_v4(), email citext);
