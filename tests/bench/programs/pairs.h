// Allocate-and-free pairs, made from a chosen depth of the stack.
#pragma once

extern "C" {

enum Pair { kDevice, kMalloc, kBareHash };

// Makes the pairs under `frames` more frames of its own.
void make_pairs(Pair pair, int frames, long count);
void use_gpu();
}
