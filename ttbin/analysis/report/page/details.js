// The two panels at the side: the slowest ops, and all about the selection.

const MOST_ROWS = 50;
const RESOURCES = { math: "math_ns", DRAM: "dram_ns", NoC: "noc_ns", Ethernet: "ethernet_ns", launch: "launch_ns" };

const pairs = (entries) =>
  element(
    "dl",
    entries.filter(Boolean).flatMap(([name, value]) => [element("dt", name), element("dd", value)]),
  );
const section = (title, ...parts) => (parts.flat().some(Boolean) ? [element("h3", title), ...parts.flat()] : []);

const lineOf = (op) => op.where?.split(" ").at(-1);
const spent = (ns) => `${formatTime(ns)}, ${formatShare(ns)}`;

function row(onclick, title, figure, note, side, fractions) {
  const parts = [element("b", title), element("span", figure), element("small", note), element("small", side)];
  return element("button.row", { onclick }, parts, fractions && bar(fractions));
}

function timedRows(entries, toRow) {
  const slowest = entries
    .filter((entry) => entry.total)
    .sort((a, b) => b.total - a.total)
    .slice(0, MOST_ROWS);
  return slowest.map((entry) => toRow(entry, entry.total / slowest[0].total));
}

/** Equal ops from one line of source, such as those of every layer, share a row. */
function opRows(ops) {
  const equal = new Map();
  for (const op of ops) {
    const key = [op.label, lineOf(op), op.total, op.types].join();
    const entry = equal.get(key) ?? equal.set(key, { ops: [], total: 0 }).get(key);
    entry.ops.push(op);
    entry.total += op.total;
  }
  return timedRows([...equal.values()], ({ ops, total }, fraction) => {
    const [op] = ops;
    const count = ops.length * (op.runs ?? 1);
    const show = () => (mark(ops.length > 1 ? ops : []), select(op, true));
    const title = count > 1 ? `${op.label} × ${count}` : op.label;
    const note = [subtitleOf(op), lineOf(op)].filter(Boolean).join(", ");
    return row(show, title, spent(total), note, op.bound && boundLabel(op.bound), [[fraction, op.bound ?? "accent"]]);
  });
}

function showSlowest() {
  const kinds = new Map();
  for (const op of running.filter((op) => op.total)) {
    const kind =
      kinds.get(op.name) ??
      kinds.set(op.name, { ops: [], label: op.label, total: 0, count: 0, bounds: {} }).get(op.name);
    kind.ops.push(op);
    kind.total += op.total;
    kind.count += op.runs;
    kind.bounds[op.bound] = (kind.bounds[op.bound] ?? 0) + op.total;
  }
  const kindRows = timedRows([...kinds.values()], (kind, fraction) => {
    const parts = Object.entries(kind.bounds).map(([bound, ns]) => [(fraction * ns) / kind.total, bound]);
    return row(() => mark(kind.ops), `${kind.label} × ${kind.count}`, spent(kind.total), "", "", parts);
  });
  const note = element(
    "p.dim",
    running.some((op) => op.total)
      ? "Times are predicted by a model, not measured."
      : "No op launches a program on the chip.",
  );
  byId("slowest").replaceChildren(
    note,
    ...section("By kind", kindRows.slice(0, 6)),
    ...section("By source line", opRows(running)),
  );
}

function launchCard(launch) {
  const resources = Object.entries(RESOURCES).filter(([, key]) => launch[key]);
  return element(
    "div.launch",
    element("p", element("b", launch.name), `${counted(launch.cores, "core")}, ${formatTime(launch.predicted_ns)}`),
    resources.map(([name, key]) =>
      element(
        "div.resource",
        element("span", name),
        bar([[launch[key] / launch.predicted_ns, name]]),
        element("span", formatTime(launch[key])),
      ),
    ),
  );
}

function timeLine(node) {
  if (node.runs === 0) return "Not counted: a longer branch is, or its loop never runs.";
  if (node.total)
    return [
      `${formatTime(node.total)} predicted${node.runs > 1 && node.ns ? ` for ${node.runs} runs` : ""}, ${formatShare(node.total)} of the program `,
      node.bound && boundLabel(node.bound),
    ];
  if (node.firstRun) return `${formatTime(node.firstRun)} predicted, in the first run only`;
  return node.kind === "op" ? "It launches nothing on the chip." : node.note;
}

/** A list of the tensors that a node makes and reads, above the picture of the chosen one. */
function tensorChooser(node) {
  const made =
    node.kind === "output"
      ? []
      : node.types.map((_, which) => ({ role: node.kind === "op" ? "result" : "tensor", maker: node, which }));
  const read = node.sources.map(([maker, which]) => ({ role: "operand", maker: nodes[maker], which }));
  const tensors = [...made, ...read].slice(0, MOST_ROWS);
  const picture = element("div", { id: "picture" });
  const choose = (number) => {
    const { maker, which } = tensors[number];
    const [type, buffer] = [content.types[maker.types[which]], maker.buffers?.[which]];
    rows.forEach((each, index) => (each.ariaCurrent = String(index === number)));
    const place =
      buffer && element("p.dim", `${formatBytes(buffer[1])} in each bank, from address 0x${buffer[0].toString(16)}`);
    picture.replaceChildren(...[element("p", type.text), ...tensorPicture(type), place].filter(Boolean));
  };
  const rows = tensors.map(({ role, maker, which }, number) => {
    const type = content.types[maker.types[which]];
    const memory =
      type.memory === "system_memory"
        ? "host"
        : `${type.memory?.toUpperCase() ?? ""} ${type.layout?.replace("_", " ") ?? ""}`;
    return element(
      "button.row",
      { onclick: () => choose(number) },
      element("span", element("span.dim", `${role} `), type.short),
      element("small", memory),
    );
  });
  if (rows.length) choose(0);
  return rows.length ? [...rows, picture] : [];
}

function showDetails(node) {
  const panel = byId("details");
  panel.scrollTop = 0;
  if (!node)
    return panel.replaceChildren(element("p.dim", "Choose an op in the graph, the chart or the list of slow ops."));
  const links = (others) =>
    [...new Set(others)]
      .slice(0, MOST_ROWS)
      .map((other) =>
        element(
          "button.row",
          { onclick: () => select(other, true) },
          element("span", other.label),
          element("small", subtitleOf(other)),
        ),
      );
  const crumbs = [...groupsAround(node)]
    .slice(0, -1)
    .reverse()
    .map((group) => element("button.crumb", { onclick: () => select(group, true) }, group.label));
  const memory = node.kind === "op" && [
    ["L1 per core", `${formatBytes(node.l1)}, of which CBs ${formatBytes(node.cbs)}`],
    ["DRAM per bank", formatBytes(node.dram)],
    node.doubt && ["estimated", node.doubt],
  ];
  const attributes = content.attributes[node.attributes] ?? [];
  const parts = [
    element("p", crumbs),
    element("h2", node.kind === "op" && !node.label.startsWith("CPU") ? node.name : node.label),
    element("p.dim", [node.number, isGroup(node) ? subtitleOf(node) : node.where].filter(Boolean).join(", ")),
    element("p", timeLine(node)),
    node.overflow && element("p.bad", node.overflow),
    ...section("Slowest members", isGroup(node) && opRows(node.members)),
    ...section("Tensors", tensorChooser(node)),
    ...section(
      "Programs, and each resource alone",
      (content.launches[node.launches] ?? []).slice(0, MOST_ROWS).map(launchCard),
    ),
    ...section("Memory while it runs", memory && pairs(memory)),
    ...section("Reads from", links(node.sources.map(([maker]) => nodes[maker]))),
    ...section("Used by", links(node.users)),
    ...section("Attributes", attributes.length > 0 && pairs(attributes)),
  ];
  panel.replaceChildren(...parts.filter(Boolean));
}
