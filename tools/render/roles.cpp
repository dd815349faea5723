#include "render/roles.h"

#include <fmt/core.h>

#include <cmath>

#include "files.h"
#include "units.h"

namespace cudaclean {

std::string size_or_zero(uint64_t bytes) { return bytes > 0 ? format_size(bytes) : "0"; }

std::string roles_in_words(const Roles& roles, uint64_t whole_optimizer) {
  std::string text;
  for (const TensorRole role : kAllRoles) {
    if (role == TensorRole::kOther && roles[role] == 0) continue;
    text +=
        fmt::format("{}{} {}", text.empty() ? "" : "   ", name_of(role), size_or_zero(roles[role]));
    if (role == TensorRole::kOptimizer && whole_optimizer > 0)
      text += " so far, of about " + format_size(whole_optimizer);
  }
  return text;
}

std::string taker_of(const Part& part) {
  if (part.is_backward) return "backward()";
  std::string text(part.module);
  if (part.inner == nullptr) return text;
  return fmt::format("{}{}{} at {}:{}", text, text.empty() ? "" : ", in ", part.inner->function,
                     file_name(part.inner->file), part.inner->line);
}

std::string describe(const Part& part) {
  const std::string taker = taker_of(part);
  return name_of(part.role) + (taker.empty() ? "" : ": " + taker);
}

std::string times_in_words(double times) {
  if (times < 0.01) return "0.01";
  const double unit = std::pow(10, std::floor(std::log10(times)) - 1);
  return fmt::format("{:.{}f}", std::floor(times / unit) * unit,
                     times < 1    ? 2
                     : times < 10 ? 1
                                  : 0);
}

std::string render_step_room(const std::optional<StepRoom>& room, size_t indent) {
  constexpr double kToyJob = 100;  // times
  if (!room || room->times > kToyJob) return {};
  return fmt::format(
      "{:{}}The largest step took {}. With the GPU to itself, a step can be about {} times that.\n",
      "", indent, format_size(room->step_bytes), times_in_words(room->times));
}

Json json_of(const Roles& now, const Roles& at_peak) {
  Json all;
  for (const TensorRole role : kAllRoles)
    all[name_of(role)] = {{"live_bytes", now[role]}, {"bytes_at_peak", at_peak[role]}};
  return all;
}

Json json_of(const std::optional<StepRoom>& room) {
  return room ? Json{{"bytes", room->step_bytes}, {"times_that_fit", room->times}} : Json();
}

}  // namespace cudaclean
