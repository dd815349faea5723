// The last steps: a chart for each process and GPU that has events, with a layer for each role.

const STEP_ROLES = [...ROLE_COLOURS.keys(), "other"];
// What lasts lies at the bottom.
const STEP_LAYERS = ["weights", "optimizer", "other", "gradients", "activations"];
const MOST_STEP_CHARTS = 8;

function colourOfRole(role) {
  return ROLE_COLOURS.get(role) ?? OTHERS_COLOUR;
}

// A level is its time in microseconds since the process started, and then the bytes of each role.
function drawStepChart(figure, { process, gpu }, zoomed) {
  const all = gpu.last_levels.map(([time, ...bytes]) => ({
    time: process.start_unix_us + time,
    total: d3.sum(bytes),
    ...Object.fromEntries(STEP_ROLES.map((role, at) => [role, bytes[at]])),
  }));
  const refusals = gpu.refusals.map(([time, bytes]) => ({ time: process.start_unix_us + time, bytes }));
  const end = d3.max([all.at(-1), ...refusals], ({ time }) => time);
  const [from, to] = zoomed ?? [all[0].time, end + 1];
  const levelAt = (time) => all[Math.max(0, d3.bisector((level) => level.time).right(all, time) - 1)];
  const levels = [{ ...levelAt(from), time: from }, ...all.filter(({ time }) => time >= from && time < to),
    { ...levelAt(to), time: to }];
  const peak = d3.max(levels, ({ total }) => total);

  figure.text("").append("h3").text(`${nameOf(process)} `).append("span").attr("class", "dim")
    .text(`cuda:${gpu.ordinal} · peak ${formatSize(peak)} · ${new Date(from / 1000).toLocaleDateString()}`);
  const svg = figure.append("svg").attr("role", "img").attr("aria-label", `Tensors of pid ${process.pid} by role`);
  const { x, y, extent } = scalesFor(svg, [from, to], peak);
  // Each level is as wide as the next. By the clock, one pause would squeeze all the steps aside.
  const place = d3.scaleLinear([0, levels.length - 1], x.range());
  x.domain(levels.map(({ time }) => time)).range(levels.map((_, at) => place(at)));
  drawAxes(svg, x, y, place.ticks(4).filter(Number.isInteger).map((at) => levels[at].time));
  const area = d3.area().curve(d3.curveStepAfter)
    .x((_, at) => place(at)).y0(([low]) => y(low)).y1(([, high]) => y(high));
  svg.append("g").selectAll("path").data(d3.stack().keys(STEP_LAYERS)(levels)).join("path")
    .attr("class", ({ key }) => `role ${key}`).attr("d", area).attr("fill", ({ key }) => colourOfRole(key));
  drawMarks(svg, x, y, [
    ...refusals.map(({ time, bytes }) => ({ time, name: `out of memory: ${formatSize(bytes)} more` })),
    ...marksOf(process),
  ]);

  addBrush(svg, x, extent, (period) => drawStepChart(figure, { process, gpu }, period), (event, time) => {
    const level = levelAt(time);
    showTooltip(event, [`${formatSize(level.total)} at ${formatClock(time)}`,
      ...STEP_ROLES.filter((role) => level[role] > 0).map((role) => `${formatSize(level[role])} · ${role}`)]);
  });
  drawLegend(figure, STEP_LAYERS.map((name) => ({ name, colour: colourOfRole(name) })));
  if (zoomed) d3.select("#all-steps").attr("hidden", null);
}

function drawSteps(processes) {
  const uses = processes.flatMap((process) => process.gpus.map((gpu) => ({ process, gpu })))
    .filter(({ gpu }) => gpu.last_levels.length > 0);
  d3.select("#has-steps").property("hidden", uses.length === 0);
  d3.select("#more-steps").property("hidden", uses.length <= MOST_STEP_CHARTS);
  d3.select("#all-steps").attr("hidden", "").on("click", () => drawSteps(processes));
  d3.select("#steps").text("").selectAll("div").data(uses.slice(0, MOST_STEP_CHARTS)).join("div")
    .each(function (use) { drawStepChart(d3.select(this), use); });
}

