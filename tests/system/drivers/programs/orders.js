// node-postgres with its own pool before greenpool. It connects as PGHOST and its kin say.
const { once } = require("node:events");
const { Client, Pool } = require("pg");

const say = (step, seen) => console.log(`${step}: ${JSON.stringify(seen)}`);
const code = (promise) => promise.then(() => "no error", (error) => error.code);

async function order(pool, number) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await client.query({ name: "count", text: "SELECT count(*) FROM orders WHERE id > $1", values: [0] });
    const values = [{ number }, [number, 1], Buffer.from([0, number])];
    await client.query({ name: "add", text: "INSERT INTO orders (body, tags, raw) VALUES ($1, $2, $3)", values });
    await client.query(number % 4 ? "COMMIT" : "ROLLBACK");
  } finally {
    client.release();
  }
}

async function main() {
  const pool = new Pool({ max: 5, application_name: "orders", statement_timeout: 20000 });
  await pool.query("CREATE TABLE orders (id serial PRIMARY KEY, body jsonb, tags int[], raw bytea)");
  await Promise.all(Array.from({ length: 100 }, (_, number) => order(pool, number)));
  say("orders", (await pool.query("SELECT count(*), sum((body->>'number')::int) FROM orders")).rows);
  say("types", (await pool.query("SELECT body, tags, raw FROM orders WHERE tags[1] = $1", [7])).rows);
  say("several", (await pool.query("SELECT 1 AS a; SHOW statement_timeout")).map((result) => result.rows));
  say("paged", (await pool.query({ text: "SELECT generate_series(1, 1000)", rows: 64 })).rows.length);
  say("errors", [await code(pool.query("SELECT 1 / $1::int", [0])), await code(pool.query("SELEC"))]);

  const client = new Client();
  await client.connect();
  await client.query("SET statement_timeout = 50");
  say("timeout", await code(client.query("SELECT pg_sleep(10)")));
  await client.query("RESET statement_timeout");
  const notice = once(client, "notice");
  await client.query("DO $$ BEGIN RAISE NOTICE 'hello'; END $$");
  say("notice", (await notice)[0].message);
  await client.query("LISTEN shipped");
  const heard = once(client, "notification");
  await pool.query("SELECT pg_notify('shipped', $1)", ["order 7"]);
  say("notification", (await heard)[0].payload);
  await client.end();

  await pool.query("DROP TABLE orders");
  await pool.end();
}

main();
