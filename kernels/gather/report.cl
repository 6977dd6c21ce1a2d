// report[0] counts the bad indices. report[1..LISTED] end up as the complements of their lowest
// positions, in order: each slot keeps the greater value and hands the other to the next.
//
//   LISTED   how many positions are listed
#pragma once

static void report_bad_index(volatile global uint *report, uint position)
{
    atomic_inc(report);
    uint carried = ~position;
    if (carried > atomic_or(report + LISTED, 0))
        for (uint slot = 1; slot <= LISTED && carried; slot++)
            carried = min(carried, atomic_max(report + slot, carried));
}
