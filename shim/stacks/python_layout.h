// Where CPython keeps what a stack is made of. The rows come from scripts/python_layouts.py.
#pragma once

namespace cudaclean::stacks {

// Offsets in bytes, unless said otherwise. kAbsent where a version has no such thing.
struct PythonLayout {
  static constexpr int kAbsent = -1;

  int minor;
  int runtime_finalizer;  // the state of the thread that shuts Python down
  int thread_frame;
  int cframe_frame;  // if present, thread_frame leads to a _PyCFrame, and this to the frame
  int frame_previous;
  int frame_code;
  int frame_instruction;  // a pointer if there is code_instructions, otherwise an index
  int index_bytes;        // the unit of that index
  int frame_owner;
  int owner_generator;    // a value of frame_owner
  int first_owner_inner;  // from this value up, a frame is the interpreter's own
  int object_type;
  int type_deallocator;
  int code_name;
  int code_file;
  int code_instructions;
  int code_first_traceable;
  int text_length;
  int text_state;
  int state_kind_bit;  // these three are bit numbers
  int state_compact_bit;
  int state_ascii_bit;
  int ascii_data;
  int compact_data;
  int text_data_pointer;
};

inline constexpr PythonLayout kPythonLayouts[] = {
#include "stacks/python_layouts.inc"
};

}  // namespace cudaclean::stacks
