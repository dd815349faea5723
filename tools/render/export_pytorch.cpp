#include <fmt/core.h>

#include "holders/diagnosis.h"
#include "render/export.h"
#include "render/pickle.h"
#include "render/roles.h"
#include "render/text.h"

namespace cudaclean {
namespace {

// A range of addresses, which a tensor has unless it is free.
struct Stretch {
  uint64_t bytes = 0;
  bool is_live = false;
  Ref stack = 0;
  std::string note{};
};
using Segments = std::map<uint64_t, std::vector<Stretch>>;  // by address

// The pool's own segments would show gaps where the lasting tensors lie, whose addresses are not
// known. So a segment here is a range that the events touch, and those tensors get one of their
// own, at an address that no GPU uses.
Segments segments_of(const Timeline& timeline, uint8_t gpu) {
  constexpr uint64_t kMadeUpAddress = uint64_t{1} << 52;  // exact in JavaScript
  std::map<uint64_t, uint64_t> touched;
  std::map<uint64_t, const TensorEvent*> live;
  for (const TensorEvent& event : timeline.events) {
    if (event.gpu != gpu || event.kind == TensorEvent::Kind::kRefused) continue;
    touched[event.address] = std::max(touched[event.address], event.address + event.bytes);
    if (event.kind == TensorEvent::Kind::kMade && event.has_no_pair) live[event.address] = &event;
  }
  Segments segments;
  for (auto next = touched.begin(); next != touched.end();) {
    uint64_t at = next->first;
    uint64_t end = at;
    std::vector<Stretch>& stretches = segments[at];
    for (; next != touched.end() && next->first <= end; ++next) {
      end = std::max(end, next->second);
      if (const auto found = live.find(next->first); found != live.end() && found->first >= at) {
        const TensorEvent& made = *found->second;
        if (made.address > at) stretches.push_back({made.address - at});
        stretches.push_back({made.bytes, true, made.stack, name_of(made.role)});
        at = made.address + made.bytes;
      }
    }
    if (end > at) stretches.push_back({end - at});
  }
  for (const Lasting& lasting : timeline.lasting) {
    if (lasting.gpu != gpu) continue;
    segments[kMadeUpAddress].push_back(
        {lasting.amount.bytes, true, lasting.stack,
         fmt::format("{}: {} from before the first event", name_of(lasting.role),
                     counted(lasting.amount.count, "tensor"))});
  }
  return segments;
}

class SnapshotWriter {
 public:
  SnapshotWriter(const Ledger& ledger, const Timeline& timeline)
      : ledger_(ledger), timeline_(timeline) {}

  std::string write() {
    const auto gpus = static_cast<uint8_t>(ledger_.gpus.size());
    out_.dict([&] {
      out_.text("segments");
      out_.list([&] {
        for (uint8_t gpu = 0; gpu < gpus; ++gpu) {
          for (const auto& [address, stretches] : segments_of(timeline_, gpu))
            write_segment(gpu, address, stretches);
        }
      });
      out_.text("device_traces");
      out_.list([&] {
        for (uint8_t gpu = 0; gpu < gpus; ++gpu) out_.list([&] { write_trace(gpu); });
      });
    });
    return out_.finish();
  }

 private:
  void write_frames(Ref stack) {
    out_.text("frames");
    out_.once(stacks_[stack], [&] {
      out_.list([&] {
        const auto found = ledger_.raw_stacks.find(stack);
        if (found == ledger_.raw_stacks.end()) return;
        for (const ledger::Frame& frame : found->second.python) write_frame(frame);
      });
    });
  }

  void write_frame(const ledger::Frame& frame) {
    out_.once(frames_[{frame.source, frame.position}], [&] {
      out_.dict([&] {
        out_.member("name", printable(ledger_.code_of(frame.source).function));
        out_.member("filename", printable(ledger_.code_of(frame.source).file));
        out_.member("line", frame.position);
      });
    });
  }

  void write_segment(uint8_t gpu, uint64_t address, const std::vector<Stretch>& stretches) {
    uint64_t all = 0;
    uint64_t live = 0;
    out_.dict([&] {
      out_.text("blocks");
      out_.list([&] {
        for (const Stretch& stretch : stretches) {
          write_block(address + all, stretch);
          all += stretch.bytes;
          live += stretch.is_live ? stretch.bytes : 0;
        }
      });
      out_.member("device", gpu);
      out_.member("address", address);
      out_.member("total_size", all);
      for (const char* name : {"allocated_size", "active_size", "requested_size"})
        out_.member(name, live);
      out_.member("stream", 0);
      out_.member("segment_type", "large");
      write_frames(0);
    });
  }

  void write_block(uint64_t address, const Stretch& stretch) {
    out_.dict([&] {
      out_.member("address", address);
      out_.member("size", stretch.bytes);
      out_.member("requested_size", stretch.bytes);
      out_.member("state", stretch.is_live ? "active_allocated" : "inactive");
      out_.member("user_metadata", stretch.note);
      write_frames(stretch.stack);
    });
  }

  void write_trace(uint8_t gpu) {
    for (const TensorEvent& event : timeline_.events) {
      if (event.gpu != gpu) continue;
      if (event.kind == TensorEvent::Kind::kFreed) write_event("free_requested", event);
      write_event(event.kind == TensorEvent::Kind::kFreed  ? "free_completed"
                  : event.kind == TensorEvent::Kind::kMade ? "alloc"
                                                           : "oom",
                  event);
    }
  }

  void write_event(const char* action, const TensorEvent& event) {
    out_.dict([&] {
      out_.member("action", action);
      out_.member("size", event.bytes);
      out_.member("stream", 0);
      out_.member("time_us", ledger_.unix_ns(event.time_ns) / 1000);
      write_frames(event.stack);
      if (event.kind == TensorEvent::Kind::kRefused)
        return out_.member("device_free",
                           event.address != ledger::kUnknownBytes ? event.address : 0);
      out_.member("addr", event.address);
      out_.member("user_metadata", name_of(event.role));
    });
  }

  const Ledger& ledger_;
  const Timeline& timeline_;
  Pickle out_;
  std::unordered_map<Ref, uint32_t> stacks_;
  std::map<std::pair<Ref, uint32_t>, uint32_t> frames_;
};

}  // namespace

std::string pytorch_snapshot(const Ledger& ledger, const Timeline& timeline) {
  return SnapshotWriter(ledger, timeline).write();
}

}  // namespace cudaclean
