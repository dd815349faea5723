// What the charts of memory over time share. Times are microseconds since 1970.

const OTHERS_COLOUR = "#a3abba";

function formatClock(time) {
  return d3.timeFormat("%Y-%m-%d %H:%M:%S.%L")(new Date(time / 1000));
}

function marksOf(process) {
  return process.marks.map(([time, name]) => ({ time: process.start_unix_us + time, name }));
}

function extentOf(svg) {
  const { width, height } = svg.node().getBoundingClientRect();
  return [[62, 8], [Math.max(width - 36, 100), height - 24]];
}

function scalesFor(svg, period, peak) {
  const extent = extentOf(svg);
  const [[left, top], [right, bottom]] = extent;
  return {
    x: d3.scaleLinear(period, [left, right]),
    y: d3.scaleLinear([0, Math.max(peak, 1) * 1.05], [bottom, top]),
    extent,
  };
}

// Without `ticks`, the clock's round times are named.
function drawAxes(svg, x, y, ticks) {
  const [left, right] = d3.extent(x.range());
  const [from, to] = d3.extent(x.domain());
  const formats = [[864e8, "%b %d %H:%M"], [6e8, "%H:%M"], [6e6, "%H:%M:%S"], [-1, "%H:%M:%S.%L"]];
  const format = d3.timeFormat(formats.find(([least]) => to - from > least)[1]);
  const round = d3.scaleTime([from / 1000, to / 1000], []).ticks(Math.max(2, (right - left) / 140));
  svg.append("g").attr("class", "axis clock").attr("transform", `translate(0,${y(0)})`)
    .call(d3.axisBottom(x).tickValues(ticks ?? round.map((date) => date * 1000))
      .tickFormat((time) => format(new Date(time / 1000))));
  const most = y.domain()[1];
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(most / 6)));
  svg.append("g").attr("class", "axis").attr("transform", `translate(${left},0)`)
    .call(d3.axisLeft(y).tickValues(d3.range(0, most, step)).tickFormat(formatSize).tickSize(left - right));
}

// Of marks that are too close to read, the first is drawn.
function drawMarks(svg, x, y, marks) {
  const [left, right] = d3.extent(x.range());
  let free = left;
  for (const { time, name } of sortedBy(marks, (mark) => mark.time)) {
    const at = x(time);
    if (at < free || at > right) continue;
    free = at + 14;
    const mark = svg.append("g").attr("class", "mark").attr("transform", `translate(${at},0)`);
    mark.append("line").attr("y1", y.range()[1]).attr("y2", y(0));
    mark.append("text").attr("transform", "rotate(90)").attr("x", y.range()[1]).attr("y", -3).text(name);
  }
}

// Calls onZoom(period) after a drag, and onPoint(event, time) as the pointer moves.
function addBrush(svg, x, extent, onZoom, onPoint) {
  const brush = d3.brushX().extent(extent).on("end", function () {
    const selection = d3.brushSelection(this);
    if (selection) onZoom(selection.map(x.invert));
  });
  svg.append("g").call(brush).on("pointerleave", hideTooltip).call(listen, "pointermove",
    (event) => onPoint(event, x.invert(event.clientX - svg.node().getBoundingClientRect().left)));
}

function drawLegend(figure, keys) {
  figure.append("div").attr("class", "legend").selectAll("span").data(keys).join("span")
    .text(({ name }) => name).append("i").lower().attr("class", "swatch")
    .style("background", ({ colour }) => colour);
}

