// Memory over time: a chart for each GPU, with a layer for each process.

const LAYER_COLOURS = ["#4c7fd1", "#f0a04b", "#4fb39a", "#d9667a", "#9479cf", "#74bfe0", "#b5bd55"];
const OTHERS_COLOUR = "#a3abba";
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
function changesOf(layers, origin) {
  const changes = [];
  layers.forEach(({ uses }, layer) => {
    for (const { process, gpu } of uses) {
      let level = 0;
      for (const [time, bytes] of process.lives ? gpu.steps : [...gpu.steps, [process.lifetime_us, 0]]) {
        changes.push({ time: process.start_unix_us - origin + time, layer, by: bytes - level });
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
function tensorColumnsOf(uses, origin, period, count) {
  const seen = uses.filter(({ gpu }) => gpu.tensor_steps)
    .map(({ process, gpu }) => ({ process, gpu: { steps: gpu.tensor_steps } }));
  return seen.length > 0 ? columnsOf(changesOf([{ uses: seen }], origin), 1, period, count).flat() : null;
}

function drawAxes(svg, x, y) {
  const [left, right] = x.range();
  const [from, to] = x.domain();
  const [unit, size] = unitOfTime(to);
  const times = d3.scaleLinear([from / size, to / size], x.range());
  svg.append("g").attr("class", "axis").attr("transform", `translate(0,${y(0)})`)
    .call(d3.axisBottom(times).ticks(5).tickFormat((time) => `${times.tickFormat(5)(time)} ${unit}`));
  const most = y.domain()[1];
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(most / 6)));
  svg.append("g").attr("class", "axis").attr("transform", `translate(${left},0)`)
    .call(d3.axisLeft(y).tickValues(d3.range(0, most, step)).tickFormat(formatSize).tickSize(left - right));
}

// Of marks that are too close to read, the first is drawn.
function drawMarks(svg, x, y, uses, origin) {
  const [left, right] = x.range();
  const marks = uses.flatMap(({ process }) =>
    process.marks.map(([time, name]) => ({ at: x(process.start_unix_us - origin + time), name })));
  let free = left;
  for (const { at, name } of sortedBy(marks, (mark) => mark.at)) {
    if (at < free || at > right) continue;
    free = at + 14;
    const mark = svg.append("g").attr("class", "mark").attr("transform", `translate(${at},0)`);
    mark.append("line").attr("y1", y.range()[1]).attr("y2", y(0));
    mark.append("text").attr("transform", "rotate(90)").attr("x", y.range()[1]).attr("y", -3).text(name);
  }
}

function drawTimeline(figure, uses, origin, period, onZoom) {
  const { gpu } = uses[0];
  const heading = figure.append("h3").text(`${gpu.index === null ? "" : `GPU ${gpu.index} · `}${gpu.name} `).attr("title", gpu.uuid);
  const svg = figure.append("svg").attr("role", "img").attr("aria-label", `Memory on ${gpu.uuid}`);
  const { width, height } = svg.node().getBoundingClientRect();
  const [left, right, top, bottom] = [62, Math.max(width - 20, 100), 8, height - 24];

  const layers = layersOf(uses);
  const columns = columnsOf(changesOf(layers, origin), layers.length, period, Math.floor((right - left) / 2));
  const peak = d3.max(columns, (levels) => d3.sum(levels));
  heading.append("span").attr("class", "dim")
    .text(`${gpu.uuid.slice(0, 12)} · peak ${formatSize(peak)} of ${formatSize(gpu.total_bytes)}`);

  const x = d3.scaleLinear(period, [left, right]);
  const y = d3.scaleLinear([0, Math.max(peak, 1) * 1.05], [bottom, top]);
  const edge = d3.scaleLinear([0, columns.length], [left, right]);
  drawAxes(svg, x, y);
  const area = d3.area().curve(d3.curveStepAfter)
    .x((_, column) => edge(column)).y0(([low]) => y(low)).y1(([, high]) => y(high));
  svg.append("g").selectAll("path")
    .data(d3.stack().keys(d3.range(layers.length))([...columns, columns.at(-1)]))
    .join("path").attr("class", "layer").attr("d", area).attr("fill", ({ key }) => layers[key].colour);

  const tensors = tensorColumnsOf(uses, origin, period, columns.length);
  if (tensors) {
    const line = d3.line().x((_, column) => edge(column)).y(y).curve(d3.curveStepAfter);
    svg.append("path").attr("class", "tensors").attr("d", line([...tensors, tensors.at(-1)]))
      .attr("fill", "none").style("stroke", TENSORS_COLOUR).attr("stroke-width", 1.5);
  }
  drawMarks(svg, x, y, uses, origin);

  const brush = d3.brushX().extent([[left, top], [right, bottom]])
    .on("end", function () {
      const selection = d3.brushSelection(this);
      if (selection) onZoom(selection.map(x.invert));
    });
  svg.append("g").call(brush).on("pointerleave", hideTooltip).call(listen, "pointermove", (event) => {
    const at = event.clientX - svg.node().getBoundingClientRect().left;
    const column = Math.floor(edge.invert(at));
    const levels = columns[column];
    if (!levels) return;
    const held = layers.flatMap(({ name }, layer) => (levels[layer] ? `${formatSize(levels[layer])} · ${name}` : []));
    const clock = new Date((origin + x.invert(at)) / 1000).toLocaleString();
    showTooltip(event, [`${formatSize(d3.sum(levels))} at ${clock}`, ...held,
      ...(tensors ? [`${formatSize(tensors[column])} of it in tensors`] : [])]);
  });

  const keys = figure.append("div").attr("class", "legend").selectAll("span")
    .data(tensors ? [...layers, { name: "In tensors; the rest is reserved", colour: TENSORS_COLOUR }] : layers).join("span");
  keys.text(({ name }) => name).append("i").lower().attr("class", "swatch")
    .style("background", ({ colour }) => colour);
}

// `zoomed` is a period in microseconds since the first process started.
function drawTimelines(processes, zoomed) {
  const origin = d3.min(processes, (process) => process.start_unix_us);
  const end = d3.max(processes, (process) => process.start_unix_us - origin + process.lifetime_us);
  const uses = processes.flatMap((process) => process.gpus.map((gpu) => ({ process, gpu })));
  const byGpu = [...new Set(sortedBy(uses, ({ gpu }) => gpu.index ?? 1000 + gpu.ordinal).map(({ gpu }) => gpu.uuid))]
    .map((uuid) => uses.filter(({ gpu }) => gpu.uuid === uuid));
  const box = d3.select("#timelines").text(byGpu.length > 0 ? "" : "No device memory was allocated.");
  hideTooltip();
  d3.select("#whole-time").attr("hidden", zoomed ? null : "").on("click", () => drawTimelines(processes));
  // All the figures exist before any is measured, as their number sets their width.
  box.selectAll("div").data(byGpu).join("div").each(function (usesOfGpu) {
    drawTimeline(d3.select(this), usesOfGpu, origin, zoomed ?? [0, Math.max(end, 1)],
      (period) => drawTimelines(processes, period));
  });
}

