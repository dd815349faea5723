#include "observe/frameworks.h"

#include <algorithm>

#include "files.h"

namespace cudaclean {
namespace {

struct Rule {
  std::string_view owner;
  bool caches;
  std::string_view marks;  // a frame's file or binary has one of these in its path
};

// The first match wins.
constexpr Rule kRules[] = {
    {"CUDA", false,
     "/libcudart /libcuda.so /cuda/bindings/ /cuda/core/ /pycuda/ /cupy_backends/ "
     "/include/cuda_runtime /include/thrust/ /include/cccl/"},
    {"PyTorch", true,
     "/libc10 /libtorch /torch/_C. -packages/torch/ /torchinductor_ <eval_with_key>"},
    {"CuPy", true, "-packages/cupy/ -packages/cupyx/"},
    {"JAX", true, "-packages/jax/ /jaxlib/ /jax_plugins/ /xla_cuda_plugin"},
    {"TensorFlow", true, "/libtensorflow -packages/tensorflow/ /__autograph_generated_"},
    {"Numba", true, "-packages/numba/ /numba_cuda/"},
    {"NVIDIA's libraries", true,
     "/libcublas /libcudnn /libcufft /libcurand /libcusolver /libcusparse /libcutensor /libcufile "
     "/libcupti /libnccl /libnvshmem /libnvinfer /libnvjpeg /libnpp"},
    {"Python", false, "/libpython /bin/python /lib-dynload/ /libffi /_cffi_backend <frozen"},
    {"system", false,
     "/libc.so /libc-2. /libpthread /ld-linux /libstdc++ /libgomp /libcudaclean /usr/include/c++/"},
};

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Empty unless it is installed. That takes in the small programs that pip puts in bin/.
std::string_view package_of(const Frame& frame) {
  constexpr std::string_view kMark = "-packages/";
  const std::string_view path = frame.python ? frame.file : frame.module;
  if (const size_t at = path.rfind(kMark); at != std::string_view::npos) {
    const std::string_view rest = path.substr(at + kMark.size());
    return rest.substr(0, rest.find_first_of("/."));
  }
  const std::string_view name = file_name(path);
  const bool is_program = frame.python && frame.function == "<module>" && !has(name, ".") &&
                          path.substr(0, path.size() - name.size()).ends_with("/bin/");
  return is_program ? name : std::string_view();
}

// The static runtime is part of the user's binary, and is known by its names.
bool is_static_runtime(const Frame& frame) {
  const std::string_view name = frame.function;
  return frame.file.empty() && (name.starts_with("libcudart_static_") ||
                                name.starts_with("__cudart") || name.starts_with("cudart::") ||
                                (name.starts_with("cuda") && name.size() > 4 && name[4] >= 'A' &&
                                 name[4] <= 'Z' && !has(name, "(")));
}

const Rule* rule_for(const Frame& frame) {
  static constexpr Rule kPython{"Python", false, ""};
  static constexpr Rule kSystem{"system", false, ""};
  if (!frame.python && is_static_runtime(frame)) return &kRules[0];
  for (const Rule& rule : kRules) {
    for (std::string_view rest = rule.marks; !rest.empty();) {
      const std::string_view mark = take_until(rest, ' ');
      if (has(frame.module, mark) || has(frame.file, mark)) return &rule;
    }
  }
  if (frame.python) {
    const bool is_standard =
        (has(frame.file, "/lib/python3") || has(frame.file, "/lib64/python3")) &&
        package_of(frame).empty();
    return is_standard ? &kPython : nullptr;
  }
  return frame.module.empty() || frame.function == "_start" ? &kSystem : nullptr;
}

}  // namespace

Whose whose(const Frame& frame) {
  if (rule_for(frame) != nullptr || (frame.python && frame.file.empty())) return Whose::kFramework;
  return package_of(frame).empty() ? Whose::kUser : Whose::kInstalled;
}

std::string_view owner_of(const Frame& frame, const Frame* own) {
  if (const Rule* rule = rule_for(frame)) return rule->owner;
  const std::string_view package = package_of(frame);
  return own != nullptr && package == package_of(*own) ? std::string_view() : package;
}

const Frame* user_frame(const Stack& stack) {
  const Frame* best = nullptr;
  for (const Frame& frame : stack) {
    const Whose owner = whose(frame);
    if (owner == Whose::kFramework) continue;
    if (!frame.file.empty() && owner == Whose::kUser) return &frame;
    if (best == nullptr || (best->file.empty() && !frame.file.empty())) best = &frame;
  }
  return best;
}

std::string_view cache_owner(const Stack& stack) {
  for (const Frame& frame : stack) {
    const Rule* rule = rule_for(frame);
    if (rule == nullptr) break;
    if (rule->caches) return rule->owner;
  }
  return {};
}

bool hides_tensors(std::string_view framework) {
  return !framework.empty() && is_among(framework, "PyTorch TensorFlow JAX CuPy");
}

}  // namespace cudaclean
