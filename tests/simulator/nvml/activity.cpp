// Who keeps a GPU busy: whoever has launched work on it lately.
#include <algorithm>
#include <ctime>

#include "nvml/session.h"

namespace cudasim {
namespace {

constexpr unsigned long long kSecond = 1'000'000;

std::vector<nvmlProcessUtilizationSample_t> SamplesSince(int gpu, unsigned long long since) {
  session().board.Sweep(session().control.get());
  std::vector<nvmlProcessUtilizationSample_t> samples;
  const State& state = session().board.state();
  for (int slot = 0; slot < state.clients_end; ++slot) {
    const Client& client = state.clients[slot];
    const unsigned long long launched = client.launched[gpu] * kSecond;
    if (launched > since) samples.push_back({unsigned(client.pid), launched, 100, 0, 0, 0});
  }
  return samples;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* out) {
  return CallOnDevice(__func__, device, [&](const Gpu&) {
    const bool idle = SamplesSince(GpuOf(device), (time(nullptr) - 2) * kSecond).empty();
    return Give(out, {idle ? 0U : 100U, 0});
  });
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t* out, unsigned* count,
                                             unsigned long long since) {
  return CallOnDevice(__func__, device, [&](const Gpu&) {
    if (!count) return NVML_ERROR_INVALID_ARGUMENT;
    const auto samples = SamplesSince(GpuOf(device), since);
    if (std::exchange(*count, samples.size()) < samples.size() || (!out && !samples.empty()))
      return NVML_ERROR_INSUFFICIENT_SIZE;
    std::ranges::copy(samples, out);
    return samples.empty() ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
  });
}
