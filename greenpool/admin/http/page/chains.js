// Orders the busy clients so that each stands below one that blocks it.

const DEEPEST = 3;

/** A backend that is no client's has an id only within its cluster. */
export function blockersOf(clients) {
  const key = (id, cluster) => (/^\d+$/.test(id) ? id : `${cluster} ${id}`);
  const byKey = new Map(clients.map((client) => [key(client.id, client.cluster), client]));
  return (client) => client.blocked_by.map((id) => byKey.get(key(id, client.cluster))).filter(Boolean);
}

/** [{client, depth, root, behind}], the longest chains first. `behind` counts all that stand below a client. */
export function chains(clients) {
  const blockers = blockersOf(clients);
  const below = new Map(clients.map((client) => [client, []]));
  const free = [];
  for (const client of clients) {
    const candidates = blockers(client);
    const parent = candidates.find((each) => !each.blocked_by.length) ?? candidates[0];
    (parent ? below.get(parent) : free).push(client);
  }
  const placed = new Set();
  function chain(client, depth, root) {
    if (placed.has(client)) return [];
    placed.add(client);
    const rest = below.get(client).flatMap((each) => chain(each, Math.min(depth + 1, DEEPEST), root));
    return [{ client, depth, root, behind: rest.length }, ...rest];
  }
  // Those that are left after the free ones wait for each other in a circle.
  return [...free, ...clients].map((client) => chain(client, 0, client)).sort((a, b) => b.length - a.length).flat();
}
