#include "act/live_screen.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <vector>

#include "event.h"
#include "files.h"
#include "pinned.h"

namespace cudaclean {
namespace {

// The terminal's modes. Signal handlers change them too, so there is one of these at a time.
class TakenTerminal : Pinned {
 public:
  TakenTerminal() {
    take();
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
      struct sigaction before {};
      sigaction(signal, nullptr, &before);
      if (before.sa_handler != SIG_IGN) handle(signal);
    }
  }
  ~TakenTerminal() { give_back(); }

  bool has_keys() const { return has_keys_; }
  bool was_signalled() const { return signalled_.exchange(false); }

  static bool put(std::string_view text) { return write_all(STDOUT_FILENO, text); }

 private:
  // The alternate screen, with no cursor and no wrapping. A background job leaves the keys alone.
  static void take() {
    put("\033[?1049h\033[?25l\033[?7l");
    has_keys_ = tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &usual_) == 0;
    termios raw = usual_;
    raw.c_lflag &= ~(ICANON | ECHO);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }

  static void give_back() {
    if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &usual_);
    put("\033[?7h\033[?25h\033[?1049l");
  }

  static void handle(int signal) {
    struct sigaction action {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESTART | SA_RESETHAND | SA_NODEFER;
    sigaction(signal, &action, nullptr);
  }

  static void on_signal(int signal) {
    const int error = errno;
    if (signal != SIGWINCH && getpid() == owner_) {
      give_back();
      raise(signal);
      take();  // we were only stopped
    }
    handle(signal);
    signalled_ = true;
    errno = error;
  }

  static inline const pid_t owner_ = getpid();  // the child that asks NVML has the handlers too
  static inline termios usual_{};
  static inline std::atomic<bool> has_keys_ = false;
  static inline std::atomic<bool> signalled_ = false;
};

class Pager {
 public:
  void show(std::string_view text) {
    lines_.clear();
    while (!text.empty()) lines_.emplace_back(take_until(text, '\n'));
  }

  // The arrows and the paging keys are known by one letter of what they send. False for "quit".
  bool press(std::string_view keys) {
    for (const char key : keys) {
      if (key == 'q' || key == 'Q') return false;
      if (key == 'j' || key == 'B') ++first_;
      if (key == 'k' || key == 'A') --first_;
      if (key == ' ' || key == '6') first_ += room_;
      if (key == 'b' || key == '5') first_ -= room_;
      if (key == 'g' || key == 'H') first_ = 1;
      if (key == 'G' || key == 'F') first_ = std::ssize(lines_);
    }
    return true;
  }

  std::string frame() {
    winsize size{};
    const bool knows_size = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0;
    const long height = std::max(knows_size ? size.ws_row : 24, 3);
    const long count = std::ssize(lines_);
    room_ = height - 2;
    first_ = std::clamp(first_, 1L, std::max(1L, count - room_));
    const long end = std::min(count, first_ + room_);
    // Each line is cleared before it is written: clearing after it could take the last column.
    std::string text = "\033[H";
    for (long line = 0; line < end; line = std::max(line + 1, first_))
      text += "\033[K" + lines_[static_cast<size_t>(line)] + "\r\n";
    const std::string place =
        count - 1 > room_
            ? fmt::format("Lines {} to {} of {}. The arrows and the space bar scroll. ", first_,
                          end - 1, count - 1)
            : "";
    return text + fmt::format("\033[J\033[{};1H{}Press q to quit.", height, place);
  }

 private:
  std::vector<std::string> lines_;
  long first_ = 1;
  long room_ = 1;
};

}  // namespace

void show_live(std::chrono::nanoseconds interval, const std::function<std::string()>& make) {
  Pager pager;
  pager.show(make());  // a mistake in the options is told on the usual screen
  const TakenTerminal terminal;
  for (;; pager.show(make())) {
    const Deadline next(interval);
    do {
      if (!TakenTerminal::put(pager.frame())) return;
      pollfd input{terminal.has_keys() ? STDIN_FILENO : -1, POLLIN, 0};
      const timespec left = to_timespec(next.left());
      if (ppoll(&input, 1, &left, nullptr) <= 0) continue;
      char keys[64];
      const ssize_t size = read(STDIN_FILENO, keys, sizeof keys);
      if (size <= 0 || !pager.press({keys, static_cast<size_t>(size)})) return;
    } while (!next.passed() && !terminal.was_signalled());
  }
}

}  // namespace cudaclean
