// Memory over time: a chart for each GPU, with a layer for each process.

const LAYER_COLOURS = ["#4c7fd1", "#f0a04b", "#4fb39a", "#d9667a", "#9479cf", "#74bfe0", "#b5bd55"];
const TENSORS_COLOUR = "var(--text)";
const colourOfProcess = d3.scaleOrdinal(d3.range(report.processes.length), LAYER_COLOURS);

// The largest processes get a layer each, and the rest share one.
function layersOf(uses) {
  const largest = sortedBy(uses, (use) => -(d3.max(use.gpu.steps, ([, bytes]) => bytes) ?? 0));
  const unused = [...LAYER_COLOURS];
  const layers = largest.slice(0, LAYER_COLOURS.length).map((use) => {
    // A process keeps its colour from chart to chart, unless a larger one has it here.
    const usual = colourOfProcess(report.processes.indexOf(use.process));
    const [colour] = unused.splice(Math.max(0, unused.indexOf(usual)), 1);
    return { name: `${use.process.user} · ${nameOf(use.process)}`, colour, uses: [use] };
  });
  const rest = largest.slice(LAYER_COLOURS.length);
  if (rest.length > 0) {
    const name = counted(rest.length, "other process", "other processes");
    layers.push({ name, colour: OTHERS_COLOUR, uses: rest });
  }
  return layers;
}

// In order of time. At equal times, falls come first.
function changesOf(layers) {
  const changes = [];
  layers.forEach(({ uses }, layer) => {
    for (const { process, gpu } of uses) {
      let level = 0;
      for (const [time, bytes] of process.lives ? gpu.steps : [...gpu.steps, [process.lifetime_us, 0]]) {
        changes.push({ time: process.start_unix_us + time, layer, by: bytes - level });
        level = bytes;
      }
    }
  });
  return changes.sort((a, b) => a.time - b.time || a.by - b.by);
}

// Each column has the layers' levels at its fullest moment, so no peak is too short to be drawn.
function columnsOf(changes, layerCount, [from, to], count) {
  const levels = new Array(layerCount).fill(0);
  let next = 0;
  const advance = () => {
    const { time } = changes[next];
    for (; changes[next]?.time === time; next++) levels[changes[next].layer] += changes[next].by;
  };
  return d3.range(count).map((column) => {
    const start = from + ((to - from) * column) / count;
    const end = from + ((to - from) * (column + 1)) / count;
    while (changes[next]?.time <= start) advance();
    let fullest = [...levels];
    while (changes[next]?.time < end) {
      advance();
      if (d3.sum(levels) > d3.sum(fullest)) fullest = [...levels];
    }
    return fullest;
  });
}

// The tensors of all the layers together; null where no pool is seen into.
function tensorColumnsOf(uses, period, count) {
  const seen = uses.filter(({ gpu }) => gpu.tensor_steps)
    .map(({ process, gpu }) => ({ process, gpu: { steps: gpu.tensor_steps } }));
  return seen.length > 0 ? columnsOf(changesOf([{ uses: seen }]), 1, period, count).flat() : null;
}

function drawTimeline(figure, uses, period, onZoom) {
  const { gpu } = uses[0];
  const heading = figure.append("h3").text(`${gpu.index === null ? "" : `GPU ${gpu.index} · `}${gpu.name} `).attr("title", gpu.uuid);
  const svg = figure.append("svg").attr("role", "img").attr("aria-label", `Memory on ${gpu.uuid}`);
  const [[left], [right]] = extentOf(svg);

  const layers = layersOf(uses);
  const columns = columnsOf(changesOf(layers), layers.length, period, Math.floor((right - left) / 2));
  const peak = d3.max(columns, (levels) => d3.sum(levels));
  heading.append("span").attr("class", "dim")
    .text(`${gpu.uuid.slice(0, 12)} · peak ${formatSize(peak)} of ${formatSize(gpu.total_bytes)}`);

  const { x, y, extent } = scalesFor(svg, period, peak);
  const edge = d3.scaleLinear([0, columns.length], [left, right]);
  drawAxes(svg, x, y);
  const area = d3.area().curve(d3.curveStepAfter)
    .x((_, column) => edge(column)).y0(([low]) => y(low)).y1(([, high]) => y(high));
  svg.append("g").selectAll("path")
    .data(d3.stack().keys(d3.range(layers.length))([...columns, columns.at(-1)]))
    .join("path").attr("class", "layer").attr("d", area).attr("fill", ({ key }) => layers[key].colour);

  const tensors = tensorColumnsOf(uses, period, columns.length);
  if (tensors) {
    const line = d3.line().x((_, column) => edge(column)).y(y).curve(d3.curveStepAfter);
    svg.append("path").attr("class", "tensors").attr("d", line([...tensors, tensors.at(-1)]))
      .attr("fill", "none").style("stroke", TENSORS_COLOUR).attr("stroke-width", 1.5);
  }
  drawMarks(svg, x, y, uses.flatMap(({ process }) => marksOf(process)));

  addBrush(svg, x, extent, onZoom, (event, time) => {
    const column = Math.floor(edge.invert(x(time)));
    const levels = columns[column];
    if (!levels) return;
    const held = layers.flatMap(({ name }, layer) => (levels[layer] ? `${formatSize(levels[layer])} · ${name}` : []));
    showTooltip(event, [`${formatSize(d3.sum(levels))} at ${formatClock(time)}`, ...held,
      ...(tensors ? [`${formatSize(tensors[column])} of it in tensors`] : [])]);
  });

  drawLegend(figure, tensors ? [...layers, { name: "In tensors; the rest is reserved", colour: TENSORS_COLOUR }] : layers);
}

function drawTimelines(processes, zoomed) {
  const origin = d3.min(processes, (process) => process.start_unix_us);
  const end = d3.max(processes, (process) => process.start_unix_us + process.lifetime_us);
  const uses = processes.flatMap((process) => process.gpus.map((gpu) => ({ process, gpu })));
  const byGpu = [...new Set(sortedBy(uses, ({ gpu }) => gpu.index ?? 1000 + gpu.ordinal).map(({ gpu }) => gpu.uuid))]
    .map((uuid) => uses.filter(({ gpu }) => gpu.uuid === uuid));
  const box = d3.select("#timelines").text(byGpu.length > 0 ? "" : "No device memory was allocated.");
  hideTooltip();
  d3.select("#whole-time").attr("hidden", zoomed ? null : "").on("click", () => drawTimelines(processes));
  // All the figures exist before any is measured, as their number sets their width.
  box.selectAll("div").data(byGpu).join("div").each(function (usesOfGpu) {
    drawTimeline(d3.select(this), usesOfGpu, zoomed ?? [origin, Math.max(end, origin + 1)],
      (period) => drawTimelines(processes, period));
  });
}

