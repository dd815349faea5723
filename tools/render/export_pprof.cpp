// The numbers of the fields are those of pprof's profile.proto.
#include <fmt/core.h>

#include "files.h"
#include "memory/roles.h"
#include "memory/why_out_of_memory.h"
#include "render/export.h"
#include "render/roles.h"
#include "render/text.h"

namespace cudaclean {
namespace {

// The format needs only two of the wire types of protocol buffers.
class ProtoMessage {
 public:
  ProtoMessage& number(uint64_t field, uint64_t value) {
    varint(field << 3);
    varint(value);
    return *this;
  }
  ProtoMessage& bytes(uint64_t field, std::string_view value) {
    varint(field << 3 | 2);
    varint(value.size());
    out_ += value;
    return *this;
  }
  ProtoMessage& message(uint64_t field, const ProtoMessage& inner) {
    return bytes(field, inner.out_);
  }
  const std::string& encoded() const { return out_; }

 private:
  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) out_ += static_cast<char>(value | 0x80);
    out_ += static_cast<char>(value);
  }

  std::string out_;
};

// pprof adds up functions of one name, such as each module's `forward`, and drops what is in angle
// brackets as a template's arguments.
std::string pprof_name(const Frame& frame) {
  if (frame.function.empty())
    return fmt::format("{}+{:#x}", file_name(frame.module), frame.address);
  if (!frame.python) return frame.function;
  std::string name = fmt::format("{}:{}", file_name(frame.file), frame.function);
  std::erase_if(name, [](char letter) { return letter == '<' || letter == '>'; });
  return name;
}

class PprofWriter {
 public:
  explicit PprofWriter(const Profile& profile) : profile_(profile), ledger_(profile.ledger()) {
    string("");
    moments_ = {{Moment::kNow, "inuse_space"}, {Moment::kPeak, "peak_space"}};
    if (ledger_.oom) moments_.emplace_back(Moment::kFailure, "oom_space");
  }

  std::string write() {
    add_sample_type("inuse_objects", "count");
    for (const auto& [moment, name] : moments_) add_sample_type(name, "bytes");
    // With one mapping that has its names, pprof looks for no binary.
    ProtoMessage mapping;
    mapping.number(1, 1).number(5, string(fmt::format("pid {}", ledger_.pid)));
    out_.message(3, mapping.number(7, 1).number(8, 1).number(9, 1));
    for (const Sample& sample : profile_.samples()) {
      if (sample.is_tensor() || (sample.is_in(ledger::Account::kDevice) && !sample.holds_tensors))
        add_sample(sample);
    }
    out_.number(9, ledger_.unix_ns(ledger_.header.ending.seen_ns));
    out_.number(13, string(ledger_.command()));
    out_.number(14, string(open_oom(ledger_) != nullptr      ? "oom_space"
                           : ledger_.state == State::kExited ? "peak_space"
                                                             : "inuse_space"));
    return out_.encoded();
  }

 private:
  uint64_t string(const std::string& text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    if (is_new) out_.bytes(6, printable(text));
    return entry->second;
  }

  void add_sample_type(const char* name, const char* unit) {
    out_.message(1, ProtoMessage().number(1, string(name)).number(2, string(unit)));
  }

  uint64_t location(const Frame& frame) {
    const uint64_t name = string(pprof_name(frame));
    const uint64_t file = string(frame.file.empty() ? frame.module : frame.file);
    const auto [function, is_new_function] =
        functions_.try_emplace({name, file}, functions_.size() + 1);
    if (is_new_function)
      out_.message(5, ProtoMessage().number(1, function->second).number(2, name).number(4, file));
    const auto [place, is_new] =
        locations_.try_emplace({function->second, frame.line}, locations_.size() + 1);
    if (is_new) {
      out_.message(
          4, ProtoMessage()
                 .number(1, place->second)
                 .number(2, 1)
                 .message(4, ProtoMessage().number(1, function->second).number(2, frame.line)));
    }
    return place->second;
  }

  // One for each role that it has at any moment.
  void add_sample(const Sample& sample) {
    std::map<TensorRole, std::vector<uint64_t>> by_role;
    for (size_t at = 0; at < moments_.size(); ++at) {
      for (const Part& part : parts_of(sample, moments_[at].first))
        by_role.try_emplace(part.role, moments_.size()).first->second[at] += part.bytes;
    }
    if (by_role.empty()) return;
    ProtoMessage stack;
    for (const Frame& frame :
         sample.is_tensor() ? ledger_.python_stack(sample.stack) : ledger_.stack(sample.stack))
      stack.number(1, location(frame));
    uint64_t count = sample.live.count;
    for (const auto& [role, values] : by_role) {
      ProtoMessage one = stack;
      one.number(2, values[0] > 0 ? std::exchange(count, 0) : 0);
      for (const uint64_t bytes : values) one.number(2, bytes);
      const auto label = [&](const char* key, const std::string& value) {
        one.message(3, ProtoMessage().number(1, string(key)).number(2, string(value)));
      };
      label("role", name_of(role));
      label("kind", sample.kind ? name_of(*sample.kind) : "tensor");
      if (sample.gpu != ledger::kNoGpu) label("gpu", fmt::format("cuda:{}", sample.gpu));
      if (!sample.module.empty()) label("module", std::string(sample.module));
      out_.message(2, one);
    }
  }

  const Profile& profile_;
  const Ledger& ledger_;
  std::vector<std::pair<Moment, const char*>> moments_;
  ProtoMessage out_;
  std::unordered_map<std::string, uint64_t> strings_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> functions_;
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> locations_;
};

}  // namespace

std::string pprof_profile(const Profile& profile) { return PprofWriter(profile).write(); }

}  // namespace cudaclean
