// Fills the page, and draws it again when a control changes.

const PROBLEMS_SHOWN = 5;

function drawWarnings() {
  const warnings = report.problems.slice(0, PROBLEMS_SHOWN)
    .map(({ file, message }) => (file ? `${file}: ${message}` : message));
  const more = report.problems.length - warnings.length;
  if (more > 0) warnings.push(`${counted(more, "more problem", "more problems")}: see cudaclean-inspect.`);
  const incomplete = report.processes.filter(({ complete }) => !complete);
  if (incomplete.length > 0) {
    warnings.unshift(`${counted(incomplete.length, "ledger is", "ledgers are")} incomplete, so figures `
      + "may be too low and findings missing. Make room in the ledger folder, or set CUDACLEAN_DIR.");
  }
  d3.select("#warnings").selectAll("p").data(warnings).join("p").attr("class", "warning").text(String);
}

function drawFindings(findings) {
  const entries = d3.select("#findings").text(findings.length > 0 ? "" : "None.")
    .selectAll("details").data(findings).join("details");
  const lines = entries.append("summary");
  lines.append("span").attr("class", "kind").text(({ kind }) => kind);
  lines.append("span").text(({ message }) => message);
  lines.append("span").attr("class", "dim").text(({ pid }) => ` · pid ${pid}`);
  entries.filter(({ source }) => source).append("pre").append("code").text(({ source }) => source);
  const noStack = [{ detail: "This finding has no stack.", owner: "unknown" }];
  entries.append("ol").selectAll("li")
    .data(({ stack }) => (stack.length > 0 ? folded(stack.map((number) => report.frames[number])).reverse() : noStack))
    .join("li").classed("dim", ({ owner }) => owner).text(({ detail }) => detail);
}

function drawRoles(processes) {
  const sum = (role, figure) => d3.sum(processes, ({ roles }) => roles[role][figure]);
  const rows = STEP_ROLES.map((role) => [role, sum(role, "bytes_at_peak"), sum(role, "live_bytes")]);
  d3.select("#has-roles").property("hidden", rows.slice(0, -1).every(([, atPeak]) => atPeak === 0));
  d3.select("#roles").selectAll("tr").data(rows).join("tr").selectAll("td")
    .data(([role, ...sizes]) => [role, ...sizes.map((size) => formatSize(size))])
    .join("td").classed("number", (_, column) => column > 0).text(String);
}

function drawTable(processes) {
  d3.select("#processes").selectAll("tr").data(processes).join("tr").selectAll("td")
    .data((process) => [
      process.pid,
      process.user,
      sortedBy(process.gpus, ({ index }) => index).map(({ index, uuid }) => index ?? uuid.slice(0, 12)).join(", "),
      process.ending + (process.complete ? "" : ", incomplete"),
      formatTime(process.lifetime_us),
      formatSize(process.peak_bytes),
      formatSize(Math.max(process.live_bytes, d3.sum(process.sites, (site) => site.end_bytes))),
      process.command,
    ])
    .join("td").classed("number", (_, column) => column >= 4 && column <= 6).text(String);
}

function nameOfJob({ started_unix_us, command, user, processes }) {
  const size = processes.length > 1 ? ` · ${processes.length} processes` : "";
  return `${formatClock(started_unix_us).slice(0, -4)} · ${user} · ${shortCommand(command)}${size}`;
}

function start() {
  const jobChooser = d3.select("#job");
  const chooser = d3.select("#process");
  let all = [];
  const chosenOne = () => all[chooser.property("selectedIndex") - 1];
  const chosen = () => (chosenOne() ? [chosenOne()] : all);
  // One that is about no process with a ledger is shown with every job.
  const concerns = ({ pid, process }) => {
    const about = report.processes[process] ?? report.processes.findLast((one) => one.pid === pid);
    return about ? chosen().includes(about) : !chosenOne();
  };
  const isChecked = (id) => document.getElementById(id).checked;
  const flame = () => drawFlame(isChecked("tensors") ? chosen().map(withTensorsForPools) : chosen(),
    isChecked("at-peak") ? "peak_bytes" : "end_bytes", isChecked("fold"));
  const charts = () => {
    drawSteps(chosen());
    drawTimelines(chosen());
  };
  const everything = () => {
    drawFindings(report.findings.filter(concerns));
    drawRoles(chosen());
    drawTable(chosen());
    flame();
    charts();
  };
  const chooseJob = () => {
    all = (report.jobs[jobChooser.property("selectedIndex")]?.processes ?? []).map((at) => report.processes[at]);
    d3.select("#has-tensors").property("hidden", all.every(({ tensor_sites }) => tensor_sites.length === 0));
    chooser.text("").selectAll("option").data(["All its processes", ...all.map(nameOf)]).join("option").text(String);
    everything();
  };

  d3.select("#summary").text([
    counted(report.jobs.length, "job", "jobs"),
    `${counted(report.processes.filter(({ lives }) => lives).length, "process", "processes")} running`,
    counted(report.findings.length, "finding", "findings"),
    new Date(report.made_unix_us / 1000).toLocaleString(),
  ].join(" · "));
  d3.selectAll(".needs-ledgers").property("hidden", report.jobs.length === 0);
  d3.select("#empty").property("hidden", report.jobs.length > 0);
  jobChooser.on("change", chooseJob).selectAll("option").data(report.jobs).join("option").text(nameOfJob);
  chooser.on("change", everything);
  d3.selectAll("#at-peak, #at-end, #tensors, #fold").on("change", flame);
  addEventListener("resize", charts);
  drawWarnings();
  chooseJob();
}

start();
