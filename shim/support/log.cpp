#include "support/log.h"

#include <spdlog/common.h>
#include <spdlog/details/log_msg.h>
#include <spdlog/sinks/sink.h>
#include <sys/uio.h>

#include <csignal>
#include <cstdarg>
#include <cstdio>

#include "files.h"
#include "support/host_state.h"

namespace cudaclean::log {
namespace {

// A write to a closed pipe, or past the file size limit, raises a signal that would end the job.
void write_without_signals(int descriptor, std::span<const iovec> parts) {
  sigset_t quiet;
  sigset_t before;
  sigemptyset(&quiet);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&quiet, signal);
  pthread_sigmask(SIG_BLOCK, &quiet, &before);
  if (syscall(SYS_writev, descriptor, parts.data(), parts.size()) < 0 &&
      (errno == EPIPE || errno == EFBIG)) {
    sigset_t raised;
    sigemptyset(&raised);
    sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
    const timespec no_wait{};
    const NoCancel no_cancel;
    sigtimedwait(&raised, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// One write a message and no lock, so it also works after a fork and while threads are held.
// spdlog's own sinks lock, buffer in stdio and keep their file open.
class LineSink final : public spdlog::sinks::sink {
 public:
  explicit LineSink(std::string file) : file_(std::move(file)) { set_level(spdlog::level::warn); }

  void log(const spdlog::details::log_msg& message) override {
    Descriptor file;
    if (!file_.empty()) {
      file = Descriptor::open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY,
                              AT_FDCWD, 0600);
    }
    const ShortText prefix =
        file ? ShortText("cudaclean[", getpid(), "]: ") : ShortText("cudaclean: ");
    const iovec parts[] = {{const_cast<char*>(prefix.c_str()), std::strlen(prefix.c_str())},
                           {const_cast<char*>(message.payload.data()), message.payload.size()},
                           {const_cast<char*>("\n"), 1}};
    write_without_signals(file ? file.get() : STDERR_FILENO, parts);
  }
  void flush() override {}
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

 private:
  std::string file_;
};

std::atomic<LineSink*> configured{nullptr};  // never freed: messages may come late in exit

void say(spdlog::level::level_enum level, const char* format, va_list arguments) {
  LineSink fallback{{}};
  LineSink* sink = configured.load();
  if (sink == nullptr) sink = &fallback;
  if (!sink->should_log(level)) return;
  const KeepErrno keep_errno;
  char text[4096];
  std::vsnprintf(text, sizeof text, format, arguments);
  for (char* letter = text; *letter != '\0'; ++letter) {
    const auto code = static_cast<unsigned char>(*letter);
    if ((code < ' ' && code != '\n') || code == 0x7f) *letter = '?';
  }
  sink->log(spdlog::details::log_msg("cudaclean", level, text));
}

}  // namespace

void configure(const std::string& level, const std::string& file) {
  auto* sink = new LineSink(file);
  sink->set_level(spdlog::level::from_str(level));
  configured.store(sink);
}

void warn(const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  say(spdlog::level::warn, format, arguments);
  va_end(arguments);
}

void info(const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  say(spdlog::level::info, format, arguments);
  va_end(arguments);
}

void debug(const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  say(spdlog::level::debug, format, arguments);
  va_end(arguments);
}

}  // namespace cudaclean::log
