// The flame graph: callers above, and each frame as wide as the memory allocated under it.

const ROW_HEIGHT = 24;
const NARROWEST = 0.001; // of the width; narrower frames appear on zooming
const ROLE_COLOURS = new Map([
  ["weights", "#a9cdf2"], ["gradients", "#c9b8ee"], ["optimizer", "#a8ddc4"], ["activations", "#f3e19c"],
]);

// Each run of a framework's frames becomes one. Those above the user's only start the program.
function folded(frames) {
  const runs = [];
  for (const frame of frames.slice(Math.max(0, frames.findIndex(({ owner }) => !owner)))) {
    if (frame.owner && runs.at(-1)?.[0].owner) runs.at(-1).push(frame);
    else runs.push([frame]);
  }
  return runs.map((run) => {
    if (!run[0].owner) return run[0];
    const name = [...new Set(run.map(({ owner }) => owner))].join(", ");
    return { name, detail: `Frames of ${name}`, owner: name };
  });
}

// What the memory is for, and the module or library function that took it, in place of the folded
// frames that the user's line called.
function withPart(path, { role, taker }) {
  if (!role || (role === "other" && !taker)) return path;
  const own = path.length > 1 && path.at(-1).owner ? path.slice(0, -1) : path;
  return [...own, ...[role, taker].filter(Boolean).map((name) => ({ name, detail: name, owner: role }))];
}

function withTensorsForPools(process) {
  return { ...process, sites: [...process.sites.filter((site) => !site.holds_tensors), ...process.tensor_sites] };
}

// `measure` names a figure of the sites: peak_bytes or end_bytes.
function treeOf(processes, measure, fold) {
  const branch = (frame) => ({ frame, bytes: 0, branches: new Map() });
  const name = processes.length === 1 ? nameOf(processes[0]) : `${processes.length} processes`;
  const detail = measure === "peak_bytes" ? "Each process at its own peak" : "Not freed by the program";
  const root = branch({ name: `${name} · ${detail.toLowerCase()}`, detail, owner: "all" });
  const unknown = { name: "(no stack)", detail: "No stack was recorded", owner: "unknown" };
  for (const site of processes.flatMap(({ sites }) => sites)) {
    const frames = site.stack.map((number) => report.frames[number]);
    const path = frames.length === 0 ? [unknown] : fold ? folded(frames) : frames;
    for (const part of site.parts?.[measure] ?? [{ bytes: site[measure] }]) {
      if (part.bytes === 0) continue;
      let node = root;
      for (const frame of fold ? withPart(path, part) : path) {
        if (!node.branches.has(frame.detail)) node.branches.set(frame.detail, branch(frame));
        node = node.branches.get(frame.detail);
      }
      node.bytes += part.bytes;
    }
  }
  const tree = d3.hierarchy(root, ({ branches }) => [...branches.values()])
    .sum(({ bytes }) => bytes).sort((a, b) => b.value - a.value);
  return d3.partition()(tree);
}

// The user's own code is warm, in a shade that stays with its name; a role has its colour; the rest is grey.
function colourOf({ name, owner }) {
  if (owner) return ROLE_COLOURS.get(owner) ?? "#d5dbe6";
  const hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 997, 0);
  return d3.hsl(14 + (hash % 32), 0.92, 0.76).formatHex();
}

function zoomFlame(focus) {
  const above = focus.ancestors().slice(1).reverse();
  const total = (above[0] ?? focus).value;
  const x = d3.scaleLinear([focus.x0, focus.x1], [0, 100]).clamp(true);
  const nodes = [...above, ...focus.descendants().filter(({ value }) => value >= focus.value * NARROWEST)];
  hideTooltip();
  d3.select("#flame").style("height", `${(d3.max(nodes, ({ depth }) => depth) + 1) * ROW_HEIGHT}px`)
    .selectAll("button").data(nodes).join("button")
    .attr("class", ({ depth }) => (depth < focus.depth ? "frame above" : "frame"))
    .style("top", ({ depth }) => `${depth * ROW_HEIGHT}px`)
    .style("left", ({ x0 }) => `${x(x0)}%`)
    .style("width", ({ x0, x1 }) => `${x(x1) - x(x0)}%`)
    .style("background", ({ data }) => colourOf(data.frame))
    .text(({ data, value }) => `${data.frame.name} · ${formatSize(value)}`)
    .call(listen, "click", (_, node) => zoomFlame(node))
    .on("pointerleave", hideTooltip)
    .call(listen, "pointermove", (event, { data, value }) => showTooltip(event,
      [data.frame.detail, `${formatSize(value)}, ${d3.format(".1%")(value / total)} of all`]));
}

function drawFlame(processes, measure, fold) {
  const tree = treeOf(processes, measure, fold);
  d3.select("#flame").style("height", null).text(tree.value > 0 ? "" : "No device memory was held.");
  if (tree.value > 0) zoomFlame(tree);
}

