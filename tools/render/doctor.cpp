#include "render/doctor.h"

#include <fmt/core.h>

#include "render/json.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string render_ailments(const std::vector<Ailment>& ailments) {
  std::string text;
  for (const Ailment& ailment : ailments) {
    text += fmt::format("  {}: {}\n  Fix: {}\n", styled(Style::kBad, name_of(ailment.cause)),
                        printable(ailment.message), printable(ailment.fix));
  }
  return text;
}

std::string render_gpu(const GpuCheckup& entry) {
  const NvmlGpu& gpu = entry.gpu;
  std::string heading = entry.label();
  for (const std::string& part : {gpu.name, gpu.uuid}) heading += part.empty() ? "" : "  " + part;
  std::string outcome =
      entry.tried ? describe(entry.tried->attempt) : "not tried: CUDA does not offer it here";
  if (gpu.knows_memory()) {
    outcome +=
        fmt::format("; {} of {} free", format_size(gpu.free_bytes), format_size(gpu.total_bytes));
  } else if (gpu.index >= 0 && gpu.error == 0) {
    outcome += "; NVML does not tell its memory";
  }
  const bool good = entry.tried && entry.ailments.empty();
  return fmt::format("{}\n  {}\n{}", styled(Style::kBold, heading),
                     styled(good ? Style::kGood : Style::kPlain, outcome),
                     render_ailments(entry.ailments));
}

const char* status_name(Attempt::Status status) {
  switch (status) {
    case Attempt::Status::kWorked: return "worked";
    case Attempt::Status::kNoLibrary: return "no-library";
    case Attempt::Status::kHung: return "hung";
    case Attempt::Status::kCrashed: return "crashed";
    case Attempt::Status::kFailed: break;
  }
  return "failed";
}

Json attempt_json(const Attempt& attempt) {
  return {{"status", status_name(attempt.status)},
          {"call", or_null(attempt.call)},
          {"error", attempt.error != 0 ? Json(attempt.error) : Json()},
          {"error_name", or_null(attempt.error_name)}};
}

void add_findings(Json& findings, const std::vector<Ailment>& ailments, const Json& gpu) {
  for (const Ailment& ailment : ailments) {
    findings.push_back({{"cause", name_of(ailment.cause)},
                        {"gpu", gpu},
                        {"message", ailment.message},
                        {"fix", ailment.fix},
                        {"pids", ailment.pids}});
  }
}

}  // namespace

std::string render_checkup(const Checkup& checkup) {
  std::string text;
  if (!checkup.ailments.empty() || !checkup.start.worked()) {
    text = styled(Style::kBold, "This machine") + "\n";
    if (!checkup.start.worked()) text += "  " + printable(describe(checkup.start)) + "\n";
    text += render_ailments(checkup.ailments);
  }
  for (const GpuCheckup& gpu : checkup.gpus) text += (text.empty() ? "" : "\n") + render_gpu(gpu);
  if (!checkup.healthy()) return text;
  return text + (checkup.blind_spot.empty()
                     ? "\nNothing is wrong.\n"
                     : "\nNo fault shows from here, but " + checkup.blind_spot + "\n");
}

std::string checkup_json(const Snapshot& snapshot, const Checkup& checkup) {
  Json gpus = Json::array();
  Json findings = Json::array();
  add_findings(findings, checkup.ailments, Json());
  for (const GpuCheckup& entry : checkup.gpus) {
    const NvmlGpu& gpu = entry.gpu;
    const auto measured = [&](uint64_t bytes) { return gpu.knows_memory() ? Json(bytes) : Json(); };
    const Json index = gpu.index >= 0 ? Json(gpu.index) : Json();
    gpus.push_back({{"index", index},
                    {"uuid", or_null(gpu.uuid)},
                    {"name", or_null(gpu.name)},
                    {"total_bytes", measured(gpu.total_bytes)},
                    {"free_bytes", measured(gpu.free_bytes)},
                    {"probe", entry.tried ? attempt_json(entry.tried->attempt) : Json()}});
    add_findings(findings, entry.ailments, {{"index", index}, {"uuid", or_null(gpu.uuid)}});
  }
  return to_text({{"schema", kJsonSchema},
                  {"healthy", checkup.healthy()},
                  {"blind_spot", or_null(checkup.blind_spot)},
                  {"driver_version", or_null(snapshot.nvml.driver_version)},
                  {"start", attempt_json(checkup.start)},
                  {"gpus", gpus},
                  {"findings", findings},
                  {"problems", json_of(snapshot.problems)}}) +
         "\n";
}

}  // namespace cudaclean
