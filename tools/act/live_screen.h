// Keeps a text fresh on the terminal, as top does.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace cudaclean {

// Shows what `make` returns, anew at each interval, until q is pressed. Its first line stays in
// place and the rest scrolls. However the program ends or is stopped, the terminal is as it was.
void show_live(std::chrono::nanoseconds interval, const std::function<std::string()>& make);

}  // namespace cudaclean
