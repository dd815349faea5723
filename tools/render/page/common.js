// What the parts of the page share. Names reach the page through text() only, never as markup.

const report = JSON.parse(document.getElementById("data").textContent);

function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${units[power]}`;
}

// The largest unit that a time has at least two of, as its name and its microseconds.
function unitOfTime(microseconds) {
  const units = [["d", 864e8], ["h", 36e8], ["min", 6e7], ["s", 1e6]];
  return units.find(([, size]) => microseconds >= 2 * size) ?? ["ms", 1e3];
}

function formatTime(microseconds) {
  const [name, size] = unitOfTime(microseconds);
  return `${Number((microseconds / size).toFixed(1))} ${name}`;
}

function sortedBy(items, key) {
  return [...items].sort((a, b) => d3.ascending(key(a), key(b)));
}

// Calls listener(event, datum). What D3's own on() passes differs between its versions.
function listen(selection, type, listener) {
  selection.property(`on${type}`, (datum) => (event) => listener(event, datum));
}

function counted(count, one, many) {
  return `${count} ${count === 1 ? one : many}`;
}

// The end of a long command is kept, as that is where the processes of a job differ.
function shortCommand(command) {
  const letters = [...command.replace(/^\S*\//, "")];
  return `${letters.length > 60 ? "…" : ""}${letters.slice(-60).join("")}`;
}

function nameOf(process) {
  return `${process.pid} ${shortCommand(process.command)}`;
}

function showTooltip(event, lines) {
  const tooltip = d3.select("#tooltip").attr("hidden", null).style("left", 0).text(lines.join("\n"));
  const { width, height } = tooltip.node().getBoundingClientRect();
  const fitsBelow = event.clientY + height + 20 < innerHeight;
  tooltip
    .style("left", `${Math.max(0, Math.min(event.clientX + 14, innerWidth - width - 20))}px`)
    .style("top", `${Math.max(0, event.clientY + (fitsBelow ? 14 : -height - 14))}px`);
}

function hideTooltip() {
  d3.select("#tooltip").attr("hidden", "");
}

