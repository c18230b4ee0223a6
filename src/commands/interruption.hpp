#pragma once

// Lets a run finish the step in hand and save itself on Ctrl-C or SIGTERM. A Host keeps its own
// handlers, and is asked instead.

namespace costate::program {

/// From now on the first such signal is only noted. A later one ends the program at once.
void defer_interruptions();

/// From now on any of them ends the program at once.
void allow_interruptions();

/// The signal that was noted, or 0.
int stop_signal();

}  // namespace costate::program
